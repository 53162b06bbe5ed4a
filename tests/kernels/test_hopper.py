"""The Hopper kernel. It is compiled and planned anywhere, but only a GPU can run it."""

import ctypes
import dataclasses
import functools
import logging
import random
import sys
import threading

import pytest
import torch

import gemmwise
from gemmwise import InputError, Problem, find_gpu
from gemmwise.backends import find_backend
from gemmwise.backends.hopper.layout import ROOM_BYTES, Layout
from gemmwise.types.problem import ACTIVATIONS
from gemmwise_kernels import launch, matmul
from gemmwise_kernels.hopper import compiling
from gemmwise_kernels.hopper.arguments import Arguments, Scalars, cluster_of, make_plan
from gemmwise_kernels.hopper.compiling import Variant, cubin_of
from tests.benchmarks.kernels.usage import usage_of

HOPPER, H100 = find_backend("hopper"), find_gpu("h100")
on_hopper = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability() != (9, 0), reason="needs sm90"
)


def size(rng, most, step=1):
    return step * max(round(most ** rng.random() / step), 1)


def random_problem(rng, most=3000, **fields):
    m, n, k = size(rng, most), size(rng, most, 8), size(rng, most)
    lda, ldb = (-(-k // 8) * 8 + rng.choice((0, 8, 64)) for _ in "ab")
    return Problem(m, n, k, lda=lda, ldb=ldb, ldd=n + rng.choice((0, 24)), **fields)


@functools.cache
def proposed():
    """For many shapes, so that most of them suit any one problem badly."""
    rng = random.Random(0)
    tables = [HOPPER.propose(random_problem(rng, 20_000), H100) for _ in range(40)]
    return sorted({config for table in tables for config in table}, key=lambda config: config.key)


def random_config(rng, problem, among=None):
    """A legal one, with any stages, cluster, split and order of tiles."""
    while True:
        config, split = rng.choice(among or proposed()), rng.choice((1, 1, 1, 2, 3, 5, 8))
        config = dataclasses.replace(
            config,
            stages=rng.choice((config.stages, config.stages + 1, 2, 3)),
            cluster_m=rng.choice((1, 1, 2, 3, 4)),
            cluster_n=rng.choice((1, 1, 2, 3, 4)),
            split_k=split,
            split_k_kind="in_cluster" if split > 1 else "none",
            swizzle=rng.choice((1, 3, 8, 100)),
            raster=rng.choice(("along_m", "along_n")),
        )
        if HOPPER.legal(problem, H100, [config]):
            return config


def test_plans_cover_the_problem_and_keep_their_buffers_apart():
    rng = random.Random(1)
    for _ in range(400):
        problem = random_problem(rng, 50_000)
        config, at_once = random_config(rng, problem), rng.choice((1, 15, 66, 132))
        v, (rows, columns, splits) = Variant.of(problem, config), cluster_of(problem, config)
        s, boxes, clusters = make_plan(problem, config, v, at_once)
        layout = Layout(64 * v.blocks * v.groups, v.width * v.parts, v.groups * v.turns)
        down, over = (s.along, s.across) if s.along_rows else (s.across, s.along)
        assert 0 <= down * rows * layout.rows - s.rows < rows * layout.rows
        assert 0 <= over * columns * layout.columns - s.columns < columns * layout.columns
        assert (splits - 1) * s.chunk_steps * 64 < problem.k <= splits * s.chunk_steps * 64
        assert (s.left_piece * columns, s.right_piece * rows) == layout[:2]
        assert all(0 < box.lines <= 256 and box.extent % 8 == 0 for box in boxes)

        ring_bytes = s.stages * layout.stage_bytes
        assert s.buffers > 0 and s.staging % 1024 == 0
        assert max(ring_bytes, s.staging + s.buffers * layout.staging_bytes) <= ROOM_BYTES
        assert s.staging >= layout.inbox_bytes(splits)
        if clusters < down * over:
            assert splits == 1 and s.staging >= ring_bytes
        # The kernel takes a staging of 0 to mean that its ring is reused.
        assert splits > 1 or s.staging in (0, ring_bytes)


def test_python_lays_the_arguments_out_as_the_kernel_does():
    start = Arguments.scalars.offset
    offsets = {name: start + 4 * index for index, name in enumerate(Scalars._fields)}
    offsets |= {"bias": Arguments.bias.offset, "alpha": Arguments.alpha.offset}
    stores = "".join(
        f'if ((char*)&a.{name} - (char*)&a != {offset}) asm("misplaced_{name};");'
        for name, offset in offsets.items()
    )
    check = f"""#include "layout.cuh"
        static_assert(sizeof(Arguments) == {ctypes.sizeof(Arguments)});
        __global__ void check(const __grid_constant__ Arguments a) {{ {stores} }}"""
    header = compiling._variant_header(Variant.of(Problem(8, 8, 8), proposed()[0]))
    sources = {**compiling._sources(), "variant.cuh": header}
    assert compiling._compile(sources | {"gemm.cu": check})
    with pytest.raises(gemmwise.GemmwiseError, match="misplaced_rows"):
        moved = sources["layout.cuh"].replace("u32 rows, columns;", "u32 columns, rows;")
        compiling._compile(sources | {"gemm.cu": check, "layout.cuh": moved})


def widest_variants():
    widest = {}
    for config in proposed():
        v = Variant.of(Problem(8, 8, 8), config)
        key = v.turns, v.groups, v.blocks, v.parts
        widest[key] = max(widest.get(key, v), v, key=lambda each: each.width)
    return sorted(widest.values())


def test_the_widest_tiles_keep_their_sums_in_registers(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    variants = widest_variants()
    assert len(variants) == 7
    for index, (variant, activation) in enumerate(
        zip(variants, ("none", *ACTIVATIONS), strict=True)
    ):
        kind = "f16" if index % 3 else "bf16"
        fused = variant._replace(
            type=kind, alpha=True, bias=True, activation=activation, swap=index % 2
        )
        usage, threads = usage_of(cubin_of(fused)), 128 * (variant.groups * variant.turns + 1)
        assert usage.spilled_bytes <= 64, fused
        # With fewer at its start, a consumer would wait for ever for the producer's registers.
        if threads > 256:
            assert usage.registers == 65536 // threads // 8 * 8, fused


def test_a_binary_is_compiled_once(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    variant = Variant("bf16", False, False, "none", True, 1, 1, 1, 1, 8)
    first = cubin_of(variant)
    monkeypatch.setattr(compiling, "_compile", lambda sources: b"another")
    assert cubin_of(variant) == first
    assert cubin_of(variant._replace(width=16)) == b"another"


def test_launch_names_what_the_kernel_cannot_do(device):
    problem = Problem(64, 64, 64)
    config = gemmwise.rank(problem, H100, backend="hopper").configs[0].config
    a = torch.zeros(64, 64, dtype=torch.bfloat16, device=device)
    with pytest.raises(InputError, match="layout: the hopper kernel has no layout but TN"):
        launch(Problem(64, 64, 64, layout="TT"), config, a, a)
    with pytest.raises(InputError, match="config: stages must be at most 32"):
        launch(problem, dataclasses.replace(config, stages=33), a, a.T)
    with pytest.raises(InputError, match="config: the triton backend has no"):
        launch(problem, gemmwise.rank(problem, H100, backend="cutlass3").configs[0].config, a, a.T)
    with pytest.raises(InputError, match="b: has strides"):
        launch(problem, config, a, a)


@pytest.mark.parametrize("fault", ["no bindings", "an old NVRTC", "no cache"])
def test_matmul_runs_where_the_kernel_cannot_be_built(fault, device, monkeypatch, caplog, tmp_path):
    from gemmwise_kernels.dispatch import matmul as module
    from gemmwise_kernels.hopper import launcher

    def with_hopper_first(problem, gpu, device):
        return [gemmwise.rank(problem, H100, backend=name) for name in ("hopper", "triton")]

    def even_on_a_cpu(problem, config, operands, real=module.checked_launcher):
        if config.kernel in HOPPER.kernels:
            launcher.load.__wrapped__(Variant.of(problem, config), 0)
        return real(problem, config, operands)

    if fault == "no bindings":
        monkeypatch.setitem(sys.modules, "cuda.bindings", None)
        monkeypatch.setattr(compiling, "_nvrtc", compiling._nvrtc.__wrapped__)
    elif fault == "an old NVRTC":
        monkeypatch.setattr(compiling, "_OPTIONS", (b"--gpu-architecture=sm_1",))
    else:
        (tmp_path / "file").touch()
        monkeypatch.setattr(compiling, "get_cache_manager", lambda _: (tmp_path / "file/a").mkdir())
    monkeypatch.setattr(module, "rankings_of", with_hopper_first)
    monkeypatch.setattr(module, "checked_launcher", even_on_a_cpu)
    monkeypatch.setattr(module, "_remembered", {})
    a = torch.ones(16, 32, dtype=torch.float16, device=device)
    with caplog.at_level(logging.WARNING):
        assert (matmul(a, a.T, allow_cublas=False) == 32).all()
    assert "the hopper kernel cannot be built here" in caplog.text


@pytest.mark.gpu
@on_hopper
@pytest.mark.parametrize("seed", range(8))
def test_any_legal_config_is_right(seed, count_wrong):
    rng = random.Random(seed)
    among = rng.sample(proposed(), 5)
    for _ in range(60):
        problem = random_problem(rng)
        config = random_config(rng, problem, among)
        assert count_wrong(problem, config) == 0, (problem, config)


@pytest.mark.gpu
@on_hopper
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_epilogues_are_right(precision, activation, count_wrong):
    rng = random.Random(f"{precision}{activation}")
    for swaps in (False, True):
        among = [rng.choice([c for c in proposed() if c.swap_operands == swaps])]
        for _ in range(4):
            problem = random_problem(rng, precision=precision, bias=True, activation=activation)
            config = random_config(rng, problem, among)
            assert count_wrong(problem, config, alpha=-0.75) == 0, (problem, config)


@pytest.mark.gpu
@on_hopper
@pytest.mark.parametrize("m", [1, 200, 1100])
def test_each_launch_in_a_chain_sees_the_whole_of_the_last(m, device, gpu):
    """They start early, so a read or a write that came too soon would show here."""
    problem, length = Problem(m, 1040, 1040), 60
    configs = [e.config for e in gemmwise.rank(problem, gpu, backend="hopper", count=4).configs]
    order = torch.randperm(1040, device=device)
    w = torch.eye(1040, dtype=torch.bfloat16, device=device)[order]
    start = torch.randn(m, 1040, device=device).bfloat16()
    x, y, want = start.clone(), torch.empty_like(start), start

    def chain():
        x.copy_(start)
        for step in range(length):
            source, target = (y, x) if step % 2 else (x, y)
            launch(problem, configs[step % len(configs)], source, w.T, target)

    for _ in range(length):
        want = want[:, order]
    chain()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain()
    for _ in range(50):
        assert torch.equal(x, want)
        graph.replay()


@pytest.mark.gpu
@on_hopper
def test_threads_share_a_launcher_and_repeat_bit_for_bit(device, monkeypatch):
    from gemmwise_kernels.dispatch import matmul as module
    from gemmwise_kernels.hopper.launcher import HopperLauncher

    monkeypatch.setattr(module, "_remembered", {})
    xs = torch.randn(4, 454, 13856, device=device).bfloat16()
    w = torch.randn(1920, 13856, device=device).bfloat16()
    wanted = [matmul(x, w.T, allow_cublas=False) for x in xs]
    assert [type(known.run) for known in module._remembered.values()] == [HopperLauncher]
    torch.cuda.synchronize()
    same = []

    def work(x, want):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [matmul(x, w.T, allow_cublas=False) for _ in range(200)]
            same.append(all(torch.equal(result, want) for result in results))

    threads = [threading.Thread(target=work, args=pair) for pair in zip(xs, wanted, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert same == [True] * 4
