"""The CUDA backends' answers at the extremes of size."""

import dataclasses
import math

import pytest

import gemmwise
from gemmwise import Problem
from gemmwise.model.physics.problem_terms import terms_of

IN_TURN = [("cutlass3", "h100"), ("cutlass3", "b200"), ("nvfuser", "a100"), ("nvfuser", "h100")]
AWKWARD = [
    Problem(1, 1, 8),
    Problem(50, 1018, 256, 8),
    Problem(512, 512, 4128, beta=True, bias=True, activation="gelu"),
    Problem(512, 512, 300000, layout="NT_COL"),
    Problem(70000, 64, 40000),
    Problem(1, 1, 2**31 - 8),
]


def best(problem, gpu, backend, **arguments):
    return gemmwise.rank(problem, gpu, backend=backend, **arguments).configs[0]


@pytest.mark.parametrize(("backend", "gpu"), [*IN_TURN, ("cutlass", "l4"), ("generic", "5090")])
def test_awkward_sizes_get_a_time_above_the_roofline(backend, gpu):
    for problem in AWKWARD:
        least_s = terms_of(problem, gemmwise.find_gpu(gpu)).roofline_s
        assert least_s <= best(problem, gpu, backend).runtime_s < math.inf


@pytest.mark.parametrize(("backend", "gpu"), IN_TURN)
def test_a_lone_deep_tile_is_split_about_as_well_as_it_can_be(backend, gpu):
    problem, kind = Problem(32, 32, 32768), "in_place" if backend == "nvfuser" else "out_of_place"
    first = best(problem, gpu, backend)
    others = [dataclasses.replace(first.config, split_k_kind=kind, split_k=n) for n in range(2, 65)]
    assert first.runtime_s < 1.15 * best(problem, gpu, backend, candidates=others).runtime_s


def test_nvfuser_fits_its_tile_to_a_small_problem():
    assert best(Problem(65536, 8, 64), "h100", "nvfuser").config.tile_n <= 32
    c = best(Problem(64, 64, 64, 4096), "h100", "nvfuser").config
    assert (c.tile_m, c.tile_n, c.tile_k) == (64, 64, 64)


def test_cutlass3_is_calibrated_only_for_what_was_timed():
    plain = best(Problem(4096, 4096, 4096), "h100", "cutlass3")
    assert plain.basis == "calibrated"
    assert best(Problem(4096, 4096, 4096, 1, "fp8"), "h100", "cutlass3").basis == "calibrated"
    for other in ({"k": 4100}, {"layout": "NT"}, {"precision": "int8"}):
        pick = best(Problem(**{"m": 4096, "n": 4096, "k": 4096} | other), "h100", "cutlass3")
        assert pick.basis == "transferred"
        assert pick.runtime_range_s[1] / pick.runtime_s > plain.runtime_range_s[1] / plain.runtime_s


@pytest.mark.parametrize("backend", ["triton", "cutlass3", "generic"])
def test_a_ranked_config_is_what_checking_its_fields_gives(backend):
    for entry in gemmwise.rank((96, 4096, 8192), "h100", backend=backend, count=None).configs:
        checked = gemmwise.Config(**dataclasses.asdict(entry.config))
        assert (entry.config, repr(entry.config)) == (checked, repr(checked))
