"""Which problems and configs the cutlass, cutlass3, nvfuser and generic backends take."""

import dataclasses
import itertools
import math
import random
import re
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import Config, InputError, Problem
from gemmwise.backends import find_backend
from gemmwise.backends.base import candidates_of
from gemmwise.formats.timings_file import read_timings
from gemmwise.hardware.gpus import find_gpu
from gemmwise.types.config import RASTERS, SPLIT_K_KINDS
from tests.benchmarks import SWEEPS

SQUARE = Problem(4096, 4096, 4096)
TARGETS = [
    ("cutlass", "a100"), ("cutlass", "4090"), ("cutlass3", "h100"), ("cutlass3", "b200"),
    ("cutlass3", "5090"), ("nvfuser", "a100"), ("nvfuser", "h100"), ("generic", "h100"),
    ("generic", "b200"),
]  # fmt: skip
SIZES = st.sampled_from([1, 8, 50, 128, 333, 1024, 4096, 7168, 40000])


def proposed(backend, gpu, problem):
    return list(find_backend(backend).propose(problem, find_gpu(gpu)))


@settings(max_examples=30)
@given(
    st.sampled_from(TARGETS), SIZES, SIZES, SIZES, st.sampled_from([1, 3]),
    st.sampled_from(["bf16", "bf16", "fp8", "tf32", "fp32", "fp64"]),
    st.sampled_from(["TN", "TN", "NT", "TT_COL"]), st.sampled_from([None, "gelu"]),
)  # fmt: skip
def test_all_that_is_proposed_is_legal_and_described_alike(target, m, n, k, b, types, layout, act):
    backend, gpu = find_backend(target[0]), find_gpu(target[1])
    problem = Problem(m, n, k, b, types, layout, activation=act, beta=b > 1)
    try:
        backend.check_problem(problem, gpu)
    except InputError:
        assume(False)
    candidates = backend.candidates(problem, gpu)
    assert candidates.size == np.unique(candidates.table.values, axis=1).shape[1] > 0
    assert np.array_equal(
        candidates_of(backend, problem, gpu, candidates.table).values, candidates.values
    )
    sample = candidates.take(np.arange(0, candidates.size, candidates.size // 150 + 1))
    assert backend.rejections(problem, gpu, list(sample.table)) == {}


def common_rules_hold(c, unit_warps, smem_kib, spare=0, tiles_in_flight=1):
    """For bf16, restated one config at a time."""
    tile, warp = (c.tile_m, c.tile_n, c.tile_k), (c.warp_m, c.warp_n, c.warp_k)
    instr = c.instr_m, c.instr_n, c.instr_k
    return (
        all(t % w == 0 and w % i == 0 for t, w, i in zip(tile, warp, instr, strict=True))
        and c.warps == math.prod(tile) // math.prod(warp) * unit_warps * tiles_in_flight
        and c.warp_m * c.warp_n < 256 * 32 * unit_warps
        and c.stages >= 2
        and c.stages * (c.tile_m + c.tile_n) * c.tile_k * 2 + spare <= smem_kib * 1024
        and (c.split_k == 1) == (c.split_k_kind in ("none", "stream_k"))
    )


def cutlass_allows(c):
    slices = c.tile_k // c.warp_k
    return (
        common_rules_hold(c, 1, 163)
        and (c.instr_m, c.instr_n) == (16, 8)
        and c.instr_k in (8, 16)
        and c.warp_k % (2 * c.instr_k) == 0
        and c.tile_k in (32, 64)
        and {c.tile_m, c.tile_n} <= {16, 32, 64, 128, 256, 512}
        and min(c.tile_m, c.tile_n) * c.tile_k >= 256 * c.warps
        and c.warp_n >= 32 * slices
        and (c.cluster_m, c.cluster_n, c.raster) == (1, 1, "along_m")
        and c.split_k_kind not in ("segment_k", "in_cluster")
        and c.swizzle in ((1,) if c.split_k_kind == "stream_k" else (1, 2, 4, 8))
    )


def cutlass3_allows(c):
    groups, is_persistent = 1 + (c.kernel == "cooperative"), c.kernel != "warp_specialized"
    rows, columns = c.tile_m * c.cluster_m, c.tile_n * c.cluster_n
    staged = 2 * 2 * 64 * groups * math.gcd(c.tile_n, 32) * is_persistent
    return (
        common_rules_hold(c, 4, 227, 2048 + staged, 1 + (c.kernel == "pingpong"))
        and (c.instr_m, c.instr_n % 8, c.instr_k) == (64, 0, 16)
        and (c.warp_m * groups, c.warp_n, c.warp_k) == (c.tile_m, c.tile_n, c.tile_k)
        and c.cluster_m * c.cluster_n in (1, 2, 4, 8, 16)
        and not (min(rows, columns) >= 256 and c.tile_k >= 128)
        and c.split_k_kind in ("none", *("out_of_place", "stream_k") * (groups == 2))
        and c.swizzle in (1, 2, 4, 8)
        and (is_persistent or (c.raster, c.swizzle) == ("along_m", 1))
    )


def nvfuser_allows(c):
    is_persistent = c.kernel == "hopper_persistent"
    by_tma = c.warp_n == c.tile_n or c.warp_n % 64 == 0
    overhang = -(-4096 // c.tile_m) % c.cluster_m + -(-4096 // c.tile_n) % c.cluster_n
    return (
        common_rules_hold(c, 4, 227, 2048 + 2 * c.tile_m * c.tile_n * is_persistent)
        and (c.instr_m, c.instr_n % 8, c.instr_k, c.warp_k) == (64, 0, 16, c.tile_k)
        and c.cluster_m * c.cluster_n <= 8
        and not (is_persistent and c.warps > 8 and c.instr_n * (c.warps + 4) >= 4096)
        and not (is_persistent and c.tile_n % 16)
        and not (is_persistent and by_tma and (c.warp_m, c.warp_n) != (64, c.instr_n))
        and (is_persistent or c.split_k > 1 or not overhang)
        and c.split_k_kind in ("none", *["in_place"] * (not is_persistent))
    )


CHANGES = {
    **dict.fromkeys(("tile_m", "tile_n", "warp_m", "warp_n"), (16, 32, 64, 128, 192, 256)),
    **dict.fromkeys(("tile_k", "warp_k"), (16, 32, 64, 128)),
    **dict.fromkeys(("instr_m", "instr_n", "instr_k"), (8, 12, 16, 64)),
    **dict.fromkeys(("cluster_m", "cluster_n", "swizzle", "split_k"), (1, 2, 3, 4, 16)),
    **{"stages": range(1, 12), "warps": (2, 4, 8), "raster": RASTERS},
    "split_k_kind": SPLIT_K_KINDS,
}


@pytest.mark.parametrize(
    ("backend", "gpu", "allows"),
    [
        ("cutlass", "a100", cutlass_allows),
        ("cutlass3", "h100", cutlass3_allows),
        ("nvfuser", "h100", nvfuser_allows),
    ],
)
def test_a_restatement_of_the_rules_agrees(backend, gpu, allows):
    rng, legal = random.Random(0), proposed(backend, gpu, SQUARE)
    configs = [
        dataclasses.replace(rng.choice(legal), **{n: rng.choice(CHANGES[n]) for n in names})
        for names in (rng.sample(sorted(CHANGES), rng.randint(1, 2)) for _ in range(1500))
    ]
    reasons = find_backend(backend).rejections(SQUARE, find_gpu(gpu), configs)
    assert 300 < len(reasons) < 1300
    disputed = [(c, reasons.get(i)) for i, c in enumerate(configs) if allows(c) == (i in reasons)]
    assert disputed == []


@pytest.mark.parametrize(
    ("precision", "layout"), [("bf16", "TN"), ("fp8", "TN"), ("tf32", "TN"), ("tf32", "NT")]
)
def test_cutlass_generator_has_a_schedule_for_every_proposal(precision, layout):
    library = pytest.importorskip("cutlass_library.library")
    generator = pytest.importorskip("cutlass_library.sm90_utils")
    dtype, f32 = library.DataType[precision.replace("fp8", "e4m3")], library.DataType.f32
    instruction = library.MathInstruction(
        [0, 0, 0], dtype, dtype, f32, library.OpcodeClass.TensorOp
    )
    types = generator.generate_data_types_from_math_instruction(instruction)
    order = {"T": library.LayoutType.RowMajor, "N": library.LayoutType.ColumnMajor}
    layouts = [[order[letter], 16] for letter in layout + "N"]
    for c in proposed("cutlass3", "h100", Problem(3000, 3072, 4096, 1, precision, layout)):
        tile = library.TileDescription(
            [c.tile_m, c.tile_n, c.tile_k], 0, [0, 0, 0], instruction, 90, 90,
            cluster_shape=(c.cluster_m, c.cluster_n, 1),
        )  # fmt: skip
        plain, split = generator.get_valid_schedules(tile, "12.8", True, types, layouts, 9000)
        name = "TmaWarpSpecialized" + c.kernel.replace("warp_specialized", "").title()
        assert name in {kernel.name for kernel, _ in (plain if c.split_k_kind == "none" else split)}


def test_an_even_cluster_m_is_proposed_only_for_a_pair():
    configs = proposed("cutlass3", "b200", SQUARE)
    assert {(c.kernel, c.cluster_m % 2, c.instr_m // c.tile_m) for c in configs} == {
        ("one_sm", 1, 1),
        ("two_sm", 0, 2),
    }


def test_generic_proposes_everything_that_a_property_can_rule_out():
    configs = proposed("generic", "h100", Problem(1536, 1536, 4096))
    assert {c.split_k_kind for c in configs} == set(SPLIT_K_KINDS) - {"in_cluster"}
    assert {c.raster for c in configs} == set(RASTERS)
    assert {1, 2, 3} <= {c.cluster_n for c in configs}
    assert any(c.warp_k < c.tile_k for c in configs)


@pytest.mark.parametrize(
    ("backend", "gpu", "fields", "words"),
    [
        ("cutlass3", "a100", {}, "gpu: .*Hopper and Blackwell"),
        ("cutlass3", "5090", {}, "precision: .*only fp8 and fp4; use the cutlass backend"),
        ("cutlass3", "h100", {"precision": "fp32"}, "precision: .*as tf32"),
        ("cutlass3", "h100", {"precision": "fp64"}, "wgmma does not multiply fp64; use the cutl"),
        ("cutlass3", "gb300_nvl", {"precision": "int8"}, "tcgen05 does not multiply int8"),
        ("cutlass3", "b200", {"precision": "OQTST"}, "mix fp4 with e4m3; use the generic"),
        ("cutlass3", "h100", {"precision": "QQHHH"}, "does not sum e4m3 in fp16"),
        ("cutlass3", "h100", {"precision": "fp4"}, "precision: .*no fp4 .* from Blackwell on"),
        ("cutlass3", "b200", {"precision": "fp4", "layout": "TT"}, "layout: .*4-bit .* only as TN"),
        ("cutlass3", "5090", {"precision": "fp4", "k": 528}, "problem: .*pad to multiples of 32"),
        ("generic", "b200", {"precision": "fp4", "k": 528}, "problem: .*fp4 by TMA, .* lda"),
        ("cutlass", "b200", {"precision": "fp4"}, "no fp4 kernel; use the cutlass3 backend"),
        ("cutlass", "a100", {"precision": "TSO"}, "precision: .*8 bits or more"),
        ("cutlass3", "h100", {"k": 513}, "problem: .*multiples of 4 bytes"),
        ("cutlass3", "b200", {"k": 516}, "problem: .*multiples of 16 bytes"),
        ("cutlass", "a100", {"precision": "fp8"}, "precision: .*no fp8"),
        ("cutlass", "a100", {"precision": "int8", "layout": "TT"}, "layout: .*only as TN"),
        ("cutlass", "a100", {"groups": (256, 256), "group_axis": "m"}, "groups: .*generic"),
        ("cutlass", "a100", {"m": 8, "batch": 70000}, "batch: is over 65,535"),
        ("nvfuser", "b200", {}, "gpu: .*sm80 to sm90"),
        ("nvfuser", "a100", {"precision": "tf32"}, "precision: .*fp16 or bf16"),
        ("nvfuser", "h100", {"k": 516}, "problem: .*TMA needs lda"),
        ("generic", "l4", {"m": 10**6, "n": 10**6}, "problem: .*GiB"),
    ],
)
def test_a_refused_problem_is_told_why(backend, gpu, fields, words):
    with pytest.raises(InputError, match=words):
        gemmwise.rank(Problem(**dict.fromkeys("mnk", 512) | fields), gpu, backend=backend)


@pytest.mark.parametrize("backend", ["cutlass", "cutlass3", "nvfuser"])
def test_the_backend_that_a_refusal_names_takes_the_problem(backend):
    precisions = ("bf16", "fp32", "fp64", "int8", "fp4", "CCC", "TBTST", "OQTST", "QQHHH", "TSO")
    referrals = 0
    for name, precision in itertools.product(("l4", "h100", "gb300_nvl", "5090"), precisions):
        problem, gpu = Problem(512, 512, 512, 1, precision), find_gpu(name)
        try:
            find_backend(backend).check_problem(problem, gpu)
        except InputError as error:
            if "has no fp4 arithmetic" not in str(error):
                named = re.search(r"use the (\w+) backend$", str(error))[1]
                find_backend(named).check_problem(problem, gpu)
                referrals += 1
    assert referrals > 10


@pytest.mark.parametrize(
    ("backend", "sweep"), [("nvfuser", "h100-nvfuser"), ("cutlass3", "h100-cutlass3-fp8")]
)
def test_whatever_failed_on_the_gpu_breaks_a_rule(backend, sweep):
    failed = defaultdict(list)
    for timing in read_timings(SWEEPS / f"{sweep}.jsonl.gz").timings:
        if timing.failure:
            failed[timing.problem].append(timing.config)
    assert len(failed) > 50
    for problem, configs in failed.items():
        assert find_backend(backend).legal(problem, find_gpu("h100"), configs) == []


def test_foreign_and_absurd_configs_are_told_why():
    good = gemmwise.rank(SQUARE, "h100", backend="cutlass3").configs[0].config
    wrong = {
        "kernel must be one of cooperative": Config("tiled", 128, 128, 64, 3, 4),
        "needs warp_m, warp_n": Config("cooperative", 128, 128, 64, 3, 8),
        "has no tcgen05; use the cooperative": dataclasses.replace(good, kernel="two_sm"),
        "has no knobs": dataclasses.replace(good, knobs={"unroll": 2}),
        "bytes of shared memory": dataclasses.replace(good, stages=9),
        "do not swap": dataclasses.replace(good, swap_operands=True),
    }
    sizes = [name for name, value in vars(good).items() if type(value) is int]
    absurd = [dataclasses.replace(good, **{name: 65535}) for name in sizes]
    candidates = [*wrong.values(), *absurd, good]
    ranking = gemmwise.rank(SQUARE, "h100", backend="cutlass3", candidates=candidates)
    assert [entry.config for entry in ranking.configs] == [good]
    for words, rejection in zip(wrong, ranking.rejected, strict=False):
        assert words in rejection.reason
    assert "has no warp_m" in gemmwise.rank(SQUARE, "h100", candidates=[good]).rejected[0].reason


def test_generic_answers_for_groups_and_every_type():
    problems = [Problem(900, 512, 512, groups=(0, 300, 600), group_axis="m")]
    problems += [Problem(512, 512, 512, 1, name) for name in ("fp4", "CCC", "ZZZ", "TBTST", "int8")]
    for problem, gpu in itertools.product(problems, ("gb300_nvl", "5090")):
        best = gemmwise.rank(problem, gpu, backend="generic").configs[0]
        estimate = gemmwise.estimate(problem, gpu, best.config, backend="generic")
        assert estimate.metrics.runtime_s == best.runtime_s
