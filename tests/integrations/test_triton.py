"""The pruner and its reports, through Triton's real autotuner and its interpreter."""

import functools
import itertools
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import Config, InputError

HERE = Path(__file__).parent
ROWS = [
    (32, 32, 32, 2, 2), (64, 64, 64, 4, 4), (128, 128, 64, 4, 8), (128, 256, 64, 3, 8),
    (16, 64, 256, 4, 4), (256, 256, 128, 4, 8),
]  # fmt: skip


@pytest.fixture(scope="module")
def idle(triton, matmuls):
    """The strided kernel's signature around no work, for sizes that the interpreter cannot bear."""
    kernel = matmuls.strided
    return SimpleNamespace(fn=kernel.fn, arg_names=kernel.arg_names, run=lambda *_, **__: None)


def operands(m, n, k, dtype=torch.float16):
    return torch.empty(m, k, dtype=dtype, device="meta"), torch.empty(n, k, dtype=dtype).T


@pytest.fixture(scope="module")
def kept(tune, matmuls, idle):
    def timed(rows, shape=(2048, 2048, 4128), dtype=torch.float16, **options):
        kernel = tune(idle, [matmuls.config(*row) for row in rows], **{"gpu": "h100"} | options)
        matmuls.launch_strided(kernel, *operands(*shape, dtype))
        return list(map(matmuls.sizes, matmuls.survivors(kernel)))

    return timed


def test_a_tutorials_kernel_times_the_models_best_and_is_right(tune, matmuls):
    configs = [matmuls.config(*row, GROUP_SIZE_M=4) for row in ROWS]
    kernel = tune(matmuls.strided, configs, top_k=2, gpu="h100")
    a, b = (torch.randint(-1, 2, shape).half() for shape in ((16, 4128), (4128, 48)))
    assert torch.equal(matmuls.launch_strided(kernel, a, b).float(), a.float() @ b.float())
    ranking = gemmwise.rank(
        {"m": 16, "n": 48, "k": 4128, "precision": "fp16", "layout": "TT"},
        "h100",
        candidates=[Config("tiled", *row, swizzle=4) for row in ROWS],
    )
    assert [*map(id, kernel.configs_timings)] == [id(configs[e.index]) for e in ranking.configs[:2]]


def test_a_serving_kernel_with_keywords_and_a_tile_from_heuristics(triton, tune, matmuls, caplog):
    tiles = [{"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n} for m, n in ((128, 256), (16, 32))]
    kernel = tune(matmuls.scaled, list(map(triton.Config, tiles)), top_k=1)
    x, w = (torch.randint(-2, 3, (rows, 4128), dtype=torch.int8) for rows in (4, 32))
    assert torch.equal(matmuls.launch_scaled(kernel, x, w), x.float() @ w.float().T)
    assert [config.kwargs for config in matmuls.survivors(kernel)] == [tiles[1]]
    assert not caplog.messages


def test_descriptors_keep_their_pre_hook(tune, matmuls):
    configs = [matmuls.config(*row, matmuls.set_block_shapes) for row in ROWS]
    kernel = tune(matmuls.described, configs, top_k=1, gpu="h100")
    x, w = (torch.randint(-1, 2, (rows, 4128)).half() for rows in (16, 64))
    assert torch.equal(matmuls.launch_described(kernel, x, w).float(), x.float() @ w.float().T)
    assert matmuls.survivors(kernel) == [configs[4]]


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        pytest.param((8, 32, 256, 4, 4), (4, 4096, 4128), id="under 16 rows"),
        pytest.param((16, 16, 1024, 3, 4), (4, 4096, 4128), id="a long step"),
        pytest.param((256, 256, 64, 3, 16), (8192, 8192, 4128), id="16 warps"),
        pytest.param((128, 128, 128, 8, 8), (2048, 2048, 4104), id="nothing fetched ahead"),
    ],
)
def test_a_config_that_only_our_rules_refuse_can_win(kept, row, shape):
    assert gemmwise.rank(shape, "h100", candidates=[Config("tiled", *row)]).rejected
    assert kept([(256, 16, 16, 2, 1), row], shape, top_k=1) == [row]


def test_what_overflows_goes_unless_nothing_else_is_left(kept):
    assert set(kept(ROWS, top_k=None)) == set(ROWS[:-1])
    assert kept([(256, 256, 128, 5, 8), ROWS[-1]], top_k=1) == [ROWS[-1]]


sides = st.sampled_from([1, 8, 16, 48, 64, 128, 256, 1024])
rows = st.tuples(sides, sides, sides, st.integers(0, 20), st.sampled_from([1, 4, 8, 32]))


@settings(max_examples=25)
@given(
    st.lists(rows, min_size=2, max_size=8, unique=True),
    st.tuples(*[st.sampled_from([1, 17, 256, 4128])] * 3),
    st.sampled_from([torch.bfloat16, torch.float32, torch.int8, torch.float8_e4m3fn]),
    st.integers(1, 4),
)
def test_any_list_leaves_one_to_k_of_its_own_in_a_fixed_order(kept, rows, shape, dtype, top_k):
    few = kept(rows, shape, dtype, top_k=top_k)
    assert 1 <= len(few) <= top_k and set(few) <= set(rows)
    assert few == kept(rows, shape, dtype, top_k=None)[:top_k]


def test_the_users_own_pruner_runs_first(kept):
    def narrow(configs, named_args, **kwargs):
        return [c for c in configs if c.kwargs["BLOCK_SIZE_N"] <= named_args["N"] // 32]

    assert kept(ROWS, top_k=1) != kept(ROWS, top_k=1, early_config_prune=narrow) == [ROWS[1]]


def test_a_warmup_with_dtypes_for_tensors_compiles_only_the_best(tune, matmuls, idle):
    spy = SimpleNamespace(**vars(idle), warmup=lambda *_, **knobs: knobs["BLOCK_SIZE_M"])
    kernel = tune(spy, [matmuls.config(*row) for row in ROWS], top_k=1, gpu="h100")
    sizes, strides = (8, 4096, 4128), (4128, 1, 1, 4128, 4096, 1)
    assert kernel.warmup(*[torch.float16] * 3, *sizes, *strides, grid=(1,)) == [16]


def test_unknown_knobs_are_one_error_that_names_settles(triton, tune, matmuls, idle, caplog):
    configs = [triton.Config({"ROWS": m, "BN": 128}, num_stages=4) for m in (16, 128)]
    kernel = tune(idle, configs, top_k=1)
    for m in (1024, 2048):
        matmuls.launch_strided(kernel, *operands(m, 2048, 512), STEP=64)
    assert matmuls.survivors(kernel) == configs
    [record] = caplog.records
    assert record.levelname == "ERROR"
    assert re.search(r"find tile_m .*, tile_k .*the knobs ROWS, BN; .* STEP", record.message)
    kernel = tune(idle, configs, top_k=1, names={"tile_m": "ROWS", "tile_k": "STEP"})
    matmuls.launch_strided(kernel, *operands(2048, 2048, 512), STEP=64)
    assert kernel.best_config is configs[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gpu": "h1000"}, "'h1000' is unknown"),
        ({"dtype": torch.uint8}, "the model has no uint8"),
        ({"gpu": "a100", "dtype": torch.float8_e4m3fn}, "no fp8 arithmetic"),
        ({"shape": (0, 64, 64)}, "m: got 0"),
    ],
)
def test_what_the_model_cannot_price_costs_one_warning(kept, caplog, options, cause):
    assert kept(ROWS, **options) == ROWS
    [message] = caplog.messages
    assert cause in message and message.endswith("times every config of strided.")


def test_configs_that_it_cannot_tell_apart_take_one_place(tune, matmuls, idle):
    def timed(top_k):
        kernel = tune(idle, configs, top_k=top_k, gpu="h100")
        # With one row of tiles, their order makes no difference.
        matmuls.launch_strided(kernel, *operands(16, 4096, 4128))
        return matmuls.survivors(kernel)

    configs = [
        matmuls.config(*row, GROUP_SIZE_M=group, HALVES=halves)
        for row in (*ROWS[:3], ROWS[0])
        for group in (4, 8)
        for halves in (True, False)
    ]
    assert sorted(map(matmuls.sizes, timed(3))) == ROWS[:3]
    assert {config.kwargs["HALVES"] for config in timed(2)} == {True, False}
    assert len(timed(5)) == 5


@pytest.mark.parametrize(
    ("options", "broken", "cause"),
    [
        ({"problem": lambda args: args["rows"]}, None, "KeyError('rows')"),
        ({"problem": lambda args: 3}, None, "must be or return a Problem"),
        ({"problem": {"dtype": "bf16"}}, None, "has no field 'dtype'"),
        ({}, "autotuner.Tuning.implied", "cannot prune (TypeError"),
        ({}, "launch.read_body", "cannot prune (TypeError"),
    ],
)
def test_nothing_that_goes_wrong_fails_a_launch(kept, monkeypatch, caplog, options, broken, cause):
    if broken:
        monkeypatch.setattr(f"gemmwise.integrations.triton.{broken}", None)
    assert kept(ROWS, **options) == ROWS
    [message] = caplog.messages
    assert cause in message and message.endswith("times every config of strided.")


def test_it_prunes_on_a_triton_without_knobs(triton, kept, monkeypatch, caplog):
    """Triton 3.3 has none, and adds options of its own to every config."""
    expected, all_kwargs = kept(ROWS), triton.Config.all_kwargs
    monkeypatch.delattr(triton, "knobs")
    monkeypatch.setattr(triton.Config, "all_kwargs", lambda c: all_kwargs(c) | {"groups": 0})
    with caplog.at_level("INFO", "gemmwise"):
        assert kept(ROWS) == expected
    [message] = caplog.messages
    assert "keeps 3 of 6" in message and "knobs" not in message


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_prunes_static_sizes(triton, tune, matmuls, monkeypatch, caplog, dynamic):
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    def backend(graph, inputs):
        numbers = [n.kwargs["kernel_idx"] for n in graph.graph.nodes if "kernel_idx" in n.kwargs]
        found.extend(list(kernel_side_table.get_kernel(number).configs) for number in numbers)
        return lambda *inputs: (x, x)

    def model(x, w):
        return [matmuls.launch_strided(kernel, rows, w) for rows in (x[:8], x)]

    monkeypatch.setattr("torch.utils._triton.has_triton", lambda **_: True)
    # With any pruner, torch 2.11 fails on the second launch if these are a list.
    found, configs = [], (matmuls.config(*ROWS[4]), matmuls.config(*ROWS[2]))
    kernel = tune(triton.JITFunction(matmuls.strided.fn), configs, None, top_k=1, gpu="h100")
    x, w = (torch.empty(shape, dtype=torch.float16) for shape in ((1024, 4128), (4128, 2048)))
    torch.compiler.reset()
    torch.compile(model, backend=backend, fullgraph=True, dynamic=dynamic)(x, w)
    assert found == ([list(configs)] * 2 if dynamic else [[config] for config in configs])
    assert sum("made sizes dynamic" in message for message in caplog.messages) == dynamic


@pytest.mark.parametrize("is_listening", [False, True], ids=["down", "silent"])
def test_without_its_server_it_warns_once_and_prunes(tune, matmuls, idle, caplog, is_listening):
    configs = [matmuls.config(*row, UNROLL=2) for row in ROWS]
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        kernel = tune(idle, configs, top_k=1, gpu="h100", url=url, backend="mine", timeout_s=0.2)
        for m in (2048, 8):
            matmuls.launch_strided(kernel, *operands(m, 4096, 4128))
    assert kernel.best_config is configs[4]
    assert ["shipped model" in message for message in caplog.messages] == [True]


def test_reported_timings_change_the_choice(triton, tune, matmuls, idle, url, client):
    launched = {}
    spy = SimpleNamespace(**vars(idle) | {"run": lambda *_, **knobs: launched.update(knobs)})

    def do_bench(launch, quantiles):
        launch()
        return [{".ca": 0.4, ".cg": 0.2}[launched["CACHE"]]] * 3

    def tuned(**options):
        options |= {"url": url, "backend": "mine", "timeout_s": 60, "timer": ("events", "cold")}
        return tune(spy, configs, do_bench, **options)

    def choice():
        kernel = tuned(top_k=1)
        matmuls.launch_strided(kernel, *operands(777, 1024, 4128))
        return kernel.best_config.kwargs["CACHE"]

    configs = [matmuls.config(*ROWS[1], CACHE=cache) for cache in (".ca", ".cg")]
    assert choice() == ".ca"
    # It asks about an H100, but these times are the interpreter's.
    teacher = tuned(top_k=None, report=True, gpu="h100")
    shapes = list(itertools.product((512, 640, 896, 1024), (768, 1024, 1280), [4128]))
    for shape in shapes * 2:
        matmuls.launch_strided(teacher, *operands(*shape))
    assert gemmwise.triton.flush()

    stored = client.timings(backend="mine").timings
    assert sorted((t.problem.m, t.problem.n, t.problem.k) for t in stored) == sorted(shapes * 2)
    assert {(t.gpu, t.method, t.cache, t.runtime_s) for t in stored} == {
        ("INTERPRETER", "events", "cold", seconds) for seconds in (4e-4, 2e-4)
    }
    assert stored[0].environment["triton"] == triton.__version__
    assert client.timings(backend="triton").timings == ()
    assert client.calibrate("INTERPRETER", backend="mine").promoted
    assert choice() == ".cg"


def test_only_what_this_launch_times_is_reported(
    triton, tune, matmuls, idle, url, monkeypatch, caplog
):
    from gemmwise.integrations.reporting import Reporter

    def reported(do_bench, **options):
        kernel = tune(idle, [matmuls.config(*row) for row in ROWS], do_bench, **options)
        kernel.do_bench = lambda launch, quantiles: [next(times)] * 3
        sent.clear()
        return kernel

    sent, times = [], itertools.cycle([0.1, float("inf"), 0.3])
    monkeypatch.setattr(Reporter, "send", lambda _, batch, *__, **___: sent.append(batch))
    asked, ab = {"url": url, "backend": "mine", "report": True}, operands(512, 512, 512)
    for do_bench, scale in (
        (None, ("events", "cold")),
        (functools.partial(triton.testing.do_bench_cudagraph, rep=5), ("graph", "warm")),
    ):
        matmuls.launch_strided(reported(do_bench, **asked), *ab)
        [batch] = sent
        assert (batch.conditions.method, batch.conditions.cache) == scale
        assert [timing.runtime_s for timing in batch.timings] == pytest.approx([1e-4, 3e-4])
    matmuls.launch_strided(reported(matmuls.run_once, **asked), *ab)
    assert sent == [] and "has a do_bench of its own" in caplog.messages[-1]
    matmuls.launch_strided(reported(None, **asked | {"report": False}), *ab)
    assert sent == []

    def load_from_disk(key, configs, benchmark):
        kernel.cache[key], kernel.configs_timings = configs[0], {configs[0]: [0.1] * 3}

    kernel = reported(None, **asked)
    kernel.cache_results, kernel.check_disk_cache = True, load_from_disk
    matmuls.launch_strided(kernel, *ab)
    assert sent == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 0}, "top_k: got 0"),
        ({"names": {"M": "rows"}}, "its keys are tile_m"),
        ({"kernel": "fast"}, "one of tiled"),
        ({"timer": "events"}, "give a pair"),
        ({"problem": "64x64x64"}, "give a Problem"),
        ({"early_config_prune": {}}, "give a function"),
        ({"report": True, "backend": " Triton"}, "name a custom backend"),
        *(
            ({"report": True, "backend": name}, f"{name} learns only from its own kernels")
            for name in ("inductor", "cutlass", "cutlass3", "nvfuser", "generic")
        ),
        ({"report": True, "backend": "mine"}, "timings need a server"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        gemmwise.triton.pruner(**options)


def test_making_a_pruner_loads_nothing_that_could_reach_a_gpu_or_a_server():
    code = (
        "import sys, gemmwise\n"
        "gemmwise.triton.pruner(url='localhost', backend='mine', report=True, gpu='h100')\n"
        "print(*{'torch', 'triton', 'httpx', 'numpy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_guides_examples(triton, matmuls, url, client, monkeypatch, tmp_path):
    monkeypatch.setenv("GEMMWISE_URL", url)
    monkeypatch.setattr(
        triton.runtime.autotuner.Autotuner, "do_bench", staticmethod(matmuls.run_once)
    )
    page = (HERE.parents[1] / "docs" / "triton.md").read_text()
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    names = runpy.run_path(str(script))
    assert len(names["matmul_kernel"].configs_timings) == 3
    assert torch.allclose(names["y"], names["x"] @ names["w"], atol=0.1)
    assert client.timings(backend="my_matmul").timings
