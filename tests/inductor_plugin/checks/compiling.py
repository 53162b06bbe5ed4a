"""Inductor's real lowering, scheduling and code generation for an H100 that is not there.

Only the GPU and its stopwatch are stand-ins. This changes torch for the whole process.
"""

import ast
import re
import zlib
from types import SimpleNamespace
from unittest import mock

import torch
from torch._inductor import config
from torch._inductor.codecache import compiled_fx_graph_hash
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.select_algorithm import AlgorithmSelectorCache
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

import gemmwise
from gemmwise_kernels.inductor.render import DEVICE, impersonate

H100 = gemmwise.find_gpu("h100")
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def pretend_h100():
    impersonate(H100)
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_device_name = lambda *_: H100.device_name
    config.max_autotune = False
    config.max_autotune_gemm_backends = "ATEN,TRITON"
    config.triton.enable_persistent_tma_matmul = False
    config.compile_threads = 1
    config.precompilation_timeout_seconds = 0
    config.benchmark_epilogue_fusion = False
    config.max_autotune_report_choices_stats = False
    config.autotune_num_choices_displayed = 0


def tensor(*sizes, dtype=BF16, dynamic=()):
    return SimpleNamespace(sizes=sizes, dtype=dtype, dynamic=dynamic)


def trace(function, specs):
    mode = FakeTensorMode(shape_env=ShapeEnv())
    inputs = []
    for spec in specs:
        with FakeTensorMode():
            static = torch.empty(spec.sizes, dtype=spec.dtype, device=DEVICE)
        kinds = [
            DimDynamic.DYNAMIC if axis in spec.dynamic else DimDynamic.STATIC
            for axis in range(len(spec.sizes))
        ]
        context = StatelessSymbolicContext(dynamic_sizes=kinds)
        inputs.append(mode.from_tensor(static, symbolic_context=context))
    with mode:
        module = make_fx(lambda *args: (function(*args),), select_decomp_table())(*inputs)
    return module, inputs, mode


def any_time(choice):
    """In milliseconds: arbitrary but repeatable, with cuBLAS last."""
    if not choice.name.startswith("triton"):
        return 0.9
    return 0.5 + zlib.crc32(choice.description.encode()) % 1000 / 5000


def compile_(function, *specs, stopwatch=any_time):
    """The generated `code`, the choices that were `timed`, and the shapes' `guards`."""
    module, inputs, mode = trace(function, specs)
    timed = []

    def autotune(_self, _name, _nodes, _layout, _generators, choices, **_):
        timed.extend(choices)
        return {choice: stopwatch(choice) for choice in choices}

    def lookup(_self, choices, _name, _key, benchmark, **_):
        return benchmark(choices) if benchmark else {}

    with (
        mock.patch.multiple(AlgorithmSelectorCache, autotune=autotune, lookup=lookup),
        mock.patch.object(AlgorithmSelectorCache, "log_results"),
        V.set_fake_mode(mode),
        V.set_debug_handler(DebugContext()),
    ):
        graph = GraphLowering(module, inputs, shape_env=mode.shape_env, is_inference=True)
        with V.set_graph_handler(graph), V.set_extern_kernel_nodes([]):
            graph.run(*inputs)
            code = graph.codegen()[0].value
    return SimpleNamespace(code=code, timed=timed, guards=[g.expr for g in mode.shape_env.guards])


def cache_key():
    module, inputs, _ = trace(torch.mm, [tensor(64, 64), tensor(64, 64)])
    return compiled_fx_graph_hash(module, inputs, {}, [])[0]


def options_of(choice):
    return choice.annotations["ktc"].params.to_kwargs()


def config_of(choice):
    """None for cuBLAS."""
    if choice.name.startswith("decompose_k"):
        split = int(re.search(r"(\d+)_split", choice.name)[1])
        return gemmwise.Config("decompose_k", 64, 64, 64, 4, 4, split_k=split)
    if not choice.name.startswith("triton"):
        return None
    facts = choice.info_dict()
    m, k, n = ast.literal_eval(facts["tile_shape"])
    kernel = "persistent" if "tma" in choice.name or "grouped" in choice.name else "tiled"
    return gemmwise.Config(kernel, m, n, k, facts["num_stages"], facts["num_warps"])


def shared_memory_of(code):
    """What Triton's compiler gives each kernel that has one config."""
    from gemmwise_kernels.inductor.build import compile_kernel, kernels_of

    kernels = kernels_of(code)
    return [compile_kernel(k, k.configs[0]).metadata.shared for k in kernels if len(k.configs) == 1]
