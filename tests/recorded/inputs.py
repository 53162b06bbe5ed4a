"""Requests, and the loose and wrong forms of their fields."""

import copy
import itertools
import json
import math
import random
import reprlib

import gemmwise

# fmt: off
PROBLEM = {"m": 512, "n": 512, "k": 512}
CONFIG = {"kernel": "tiled", "tile_m": 64, "tile_n": 64, "tile_k": 64, "stages": 3, "warps": 4}
SPELLED = {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 64, "num_stages": 3, "num_warps": 4}
TIMING = {"problem": PROBLEM, "config": CONFIG, "runtime_s": 8e-6}
BACKENDS = ("triton", "inductor", "cutlass", "cutlass3", "nvfuser", "generic")
FIGURES = {"arch": 86, "sms": 80, "clock_mhz": 1710, "memory_gb": 24, "bandwidth_gbs": 600,
           "l2_mib": 6}

PROBLEM_FIELDS = ("m n k batch precision layout lda ldb ldd bias beta activation scaling "
                  "fast_accum groups group_axis")
CONFIG_FIELDS = ("kernel tile_m tile_n tile_k stages warps split_k swap_operands swizzle warp_m "
                 "warp_n warp_k instr_m instr_n instr_k cluster_m cluster_n raster split_k_kind "
                 "knobs")
GPU_FIELDS = ("like device_name arch sms clock_mhz memory_gb bandwidth_gbs l2_mib smem_per_sm_kib "
              "smem_per_block_kib tdp_w fp16_tflops tf32_tflops fp8_tflops fp4_tflops int8_tops "
              "fp32_tflops fp64_tflops fp64_tensor_tflops unconfirmed")
PROPERTIES = ("has_slice_k has_col_major_raster requires_warp_config supports_cluster_config "
              "high_smem_alignment smem_epilogue split_k_kind cta_swizzler_builtin_kind "
              "workspace_size disable_fast_acc_for_fp8 supports_fallback_cluster "
              "supports_odd_cluster_n epilogue_registers cta_tile_m_div_requirement "
              "cta_tile_n_div_requirement smem_carveout_size")
CONSTRAINTS = ("kernel tile_m stages swap_operands raster split_k_kind cluster_m shared_memory "
               "max_shared_memory_bytes max_concurrent_ctas")

OPTIONS = [
    {"properties": {"split_k_kind": "none"}}, {"properties": {"6": 0}},
    {"properties": {"SMEM_EPILOGUE": 1, "epilogue_registers": 24}},
    {"properties": {"smem_carveout_size": 300_000}}, {"properties": {"workspace_size": 0}},
    {"constraints": {"tile_n": [64, 128], "stages": {"max": 4}}}, {"constraints": {"Warps": 4}},
    {"constraints": {"shared_memory": "stages * tile_k * (tile_m + tile_n) * a_bytes"}},
    {"constraints": {"max_concurrent_ctas": 1}}, {"constraints": {"stages": {"min": 4, "max": 2}}},
    {"flags": ["reduce_output_space"]}, *({"flags": 2**bit} for bit in range(6)),
]
SPELLINGS = [
    SPELLED, SPELLED | {"GROUP_M": 0, "SPLIT_K": 0}, SPELLED | {"GROUP_SIZE_M": 4, "SPLIT_K": 2},
    SPELLED | {"num_ctas": 1, "maxnreg": None, "pre_hook": None}, SPELLED | {"num_ctas": 2},
    SPELLED | {"EVEN_K": True}, SPELLED | {"tile_m": 128}, SPELLED | {"kernel": "TMA"},
    SPELLED | {"BLOCK_M": 0}, SPELLED | {"BLOCK_K": None}, SPELLED | {"GROUP_SIZE": 4},
    SPELLED | {"num_stages": 0}, SPELLED | {"BLOCK_N": "64"}, SPELLED | {"kwargs": [1]},
    {"kwargs": {"BLOCK_SIZE_M": 64, "BN": 32, "block_k": 64}, "num_warps": 4, "num_stages": 2},
    {name.upper(): value for name, value in CONFIG.items()}, CONFIG | {"stages": 50},
]
PROBLEMS = [
    PROBLEM | {"precision": "fp8", "scaling": " Row", "fast_accum": False},
    PROBLEM | {"groups": [256.0, 0, 256], "group_axis": "K"},
    PROBLEM | {"groups": [1, 2], "group_axis": "m"}, PROBLEM | {"lda": 520, "ldb": 512, "beta": .5},
    PROBLEM | {"groups": [512], "group_axis": "m", "batch": 2},
]

WRONG = [None, True, 0, -1, 2.0, 1.5, "", "2", "x", [], [2], {}, {"x": 1}]
"""A value of each JSON type, tried in every field."""
_SIZES = [640.0, "4k", 2**31, 10**40, math.nan]
FORMS = {
    "gpu": [" H100 ", "NVIDIA H100 80GB HBM3", 4090, "4090", 4090.0, 9000, "h10"],
    "backend": ["TRITON", " triton "], "base": ["CUTLASS", " triton "], "like": [4090, " A100"],
    "method": [" Events "], "cache": ["WARM"], "disturbance": [" Busy", "throttled"],
    "revision": ["shipped", "SHIPPED", "0" * 16, "a\nb"], "triton_version": [3.6, "3.6.0", 3],
    "kernel_version": [1, "1", 1.0, " 1", "v" * 65], "description": ["d" * 2001, "a\0b"],
    "count": [False, " 2 ", "2.0", "+2", "1e0", "0x2", 33, 2**31],
    "m": _SIZES, "lda": [512, 511, 520.0], "batch": [2**31 - 1], "repeat": [3, 2**31],
    "precision": ["BF16", " fp16 ", "torch.float16", "hss", "tf32"],
    "layout": ["tt", " NN ", "NT_COL_MAJOR", 4], "bias": [1, "true", 1.0], "beta": [math.inf],
    "activation": [" GELU ", "none"], "scaling": ["none", "tensor"], "fast_accum": [False],
    "groups": ["256,256", [0] * 1025], "group_axis": ["m"],
    "problem": [[64, 128, 256], [64.0, 128, 256], [128, 256], [0, 1, 1], ["64", 1, 1], "64x64x64"],
    "problems": [
        [[64, 128, 256]], [[[64, 128, 256], 3]], [[PROBLEM, None]], [PROBLEM | {"repeat": 2.0}],
        [PROBLEM, PROBLEM], [PROBLEM, PROBLEM | {"k": 0}], [{"problem": [64, 64, 0]}], PROBLEM,
        [64, 128, 256], [PROBLEM] * 1001, [PROBLEM, PROBLEM | {"precision": "complex64"}],
    ],
    "config": SPELLINGS, "kernel": ["TILED", " tiled", ["tiled", "TMA"]],
    "tile_m": [65536, [64, 128], {"min": 32}, {"min": None}, [64] * 65],
    "raster": [" Along_M"], "split_k_kind": ["NONE"],
    "knobs": [[["a", 1]], {"a": 1.0}, {"a": True}, {"a b": 1}, {f"k{n}": 1 for n in range(33)}],
    "candidates": [
        SPELLINGS, [CONFIG | {"tile_m": 0}, CONFIG, {}], [CONFIG, None], [CONFIG, CONFIG], CONFIG,
    ],
    "properties": [{"Smem_Epilogue": None}, [["smem_epilogue", True]]],
    "constraints": [{"WARPS": 4.0}, {"knobs": 1}],
    "flags": [8, 64, "8", "PERF_MODEL_BASED_AUTO_TUNING", [8], [" perf_model_based_auto_tuning"]],
    "shared_memory": ["stages * 16384", "tile_q", "1 / 0", "1+" * 101, 65536],
    "m_max": [131_073], "m_values": [[8, 1, 8.0], [1, 0], list(range(1, 1502))],
    "max_loss": [0.05, "0.05", math.nan], "max_priced": [1499, 1500.0, 16_385],
    "axes": [{"m": [64], "k": [128, 64.0]}, {"m": [1], "n": [1], "k": [1]}, {"M": [64]},
             {"m": [64], "n": None}, {"m": [64, 0]}, {"m": list(range(1, 9999))}],
    "runtime_s": [1e-12, 1e7, "8e-6", math.inf, math.nan],
    "failure": [{"reason": "hang"}, {"reason": 2}, {"reason": "hang", "kind": "x"}, "f" * 2001],
    "environment": [{"triton": 3.6, "a": None, "b": "", "c": True}, {"a": [1]}, {"a": "e" * 257},
                    {str(n): "x" for n in range(33)}],
    "kind": [" Validate ", "explore"], "worker": ["w" * 129, "a\tb"], "reason": ["r" * 2001],
    "crashed": [1, "true"], "arch": [90.0, 75], "sms": [10**6], "unconfirmed": [["sms"], "sms"],
    "tokens": ["1,512", [1, 512]], "columns": ["layer=ignore", {"layer": "ignore"}],
    "names": ["tile_m=ROWS", {"tile_m": "ROWS"}], "key": ["m,n,k"], "unit": ["US"],
    "limit": [10**6], "offset": [2**53 + 1], "order": [" Newest"], "failed": ["false"],
}
"""Further values for the fields of these names."""

TABLE = (
    "m,n,k,precision,layout,kernel,tile_m,tile_n,tile_k,stages,warps,runtime_us\n"
    "512,512,640,bf16,TN,tiled,64,64,64,3,4,9\n512,512,640,bf16,TN,tiled,128,64,64,3,4,10\n"
    "512,512,0,bf16,TN,tiled,64,64,64,3,4,9\n"
)
SHAPES = "layer,m,n,k,repeat\nqkv,16,768,512,32\nout,16,512,512,2\n"
MODEL = json.dumps({
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 1024,
})
LISTS = [SHAPES, MODEL, TABLE, "64x128x256", "1, 4,096 4k\nm=1 n=2 k=3 # one\nbad", "", "{",
         json.dumps([PROBLEM | {"precision": "fp16"}]), "| M | N | K |\n|-|-|-|\n| 1 | 2 | 3 |"]
# fmt: on

_SHOWN = reprlib.Repr()
_SHOWN.maxdict, _SHOWN.maxlist, _SHOWN.maxstring = 12, 4, 40
shown = _SHOWN.repr
MISSING = type("Missing", (), {"__repr__": lambda _: "missing"})()


def under(parent, fields):
    return " ".join(f"{parent}.{name}" for name in fields.split())


def changed(request, path, value):
    """A copy, with another value at a path such as `timings.0.config`."""
    request = place = copy.deepcopy(request)
    *parents, last = (int(name) if name.isdecimal() else name for name in path.split("."))
    for name in parents:
        place = place[name] if isinstance(place, list) else place.setdefault(name, {})
    if value is not MISSING:
        place[last] = value
    elif isinstance(place, list) or last in place:
        del place[last]
    return request


def variants(request, paths, values=WRONG):
    """Labelled requests that each differ from this one in one field."""
    yield "as it is", request
    paths = paths.split()
    for path in paths:
        if (without := changed(request, path, MISSING)) != request:
            yield f"{path}=missing", without
        for value in (*values, *FORMS.get(path.rpartition(".")[2], ())):
            yield f"{path}={shown(value)}", changed(request, path, value)
    for parent in dict.fromkeys(path[: path.rfind(".") + 1] for path in paths):
        for value in () if f"{parent}0" in paths else (1, None):
            yield f"{parent}bogus={value}", changed(request, f"{parent}bogus", value)


def questions(seed, count):
    """Mostly valid questions, over the backends, GPUs and kinds of problem."""
    choose = random.Random(seed).choice
    gpus = ["h100", "h100", "h200", "a100", "4090", "b200", "l4", "l40s", "5090", "3090"]
    for backend in itertools.islice(itertools.cycle(BACKENDS), count):
        problem = {size: choose([1, 16, 200, 768, 1024, 4096, 4104, 14336]) for size in "mnk"}
        problem["precision"] = choose(["bf16"] * 4 + ["fp16", "fp8", "tf32", "int8", "fp64", "SSS"])
        problem["layout"] = choose(["TN"] * 4 + ["TT", "NN", "NT", "TN_COL_MAJOR"])
        groups = {"m": 1024, "groups": [256, 0, 768], "group_axis": "m"}
        epilogues = [{"bias": True}, {"beta": 1}, {"bias": True, "activation": "gelu"}]
        problem |= choose([{}, {}, {}, {"batch": 8}, {"lda": 16384}, groups, *epilogues])
        if problem["precision"] == "fp8":
            problem |= choose([{}, {"scaling": "row"}, {"scaling": "tensor", "fast_accum": False}])
        timed = choose([{}, {}, {"method": "events"}, {"method": "graph", "cache": "warm"}])
        yield {"problem": problem, "gpu": choose(gpus), "backend": backend} | timed


def slow_timings():
    """Of an H100 that is twice as slow as the model expects: enough for a refit."""
    for m, k, tile_m in itertools.product((256, 512, 1024, 2048), (512, 1024, 4096), (64, 128)):
        problem, config = {"m": m, "n": 2048, "k": k}, CONFIG | {"tile_m": tile_m}
        runtime_s = 2 * gemmwise.estimate(problem, "h100", config).metrics.runtime_s
        yield {"problem": problem, "config": config, "runtime_s": runtime_s}
