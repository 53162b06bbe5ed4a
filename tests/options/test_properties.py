"""On every backend, each property changes the answer as documented, or is refused."""

import dataclasses
import functools

import pytest

import gemmwise
from gemmwise import InputError, Problem
from gemmwise.types.backends import default_properties
from gemmwise.types.config import SPLIT_K_KINDS
from gemmwise.types.options.properties import PROPERTIES

GPUS = {
    "triton": "h100",
    "inductor": "h100",
    "cutlass": "a100",
    "cutlass3": "h100",
    "nvfuser": "h100",
    "generic": "h100",
}
SMALL, LARGE, DEEP = Problem(256, 256, 256), Problem(3072, 3072, 1024), Problem(256, 384, 32768)
CLUSTERED = {"cutlass3", "nvfuser", "generic"}


def rank(backend, problem, gpu=None, **options):
    return gemmwise.rank(problem, gpu or GPUS[backend], backend=backend, **{"count": 200} | options)


@functools.cache
def usual(backend, problem):
    return rank(backend, problem)


def configs(ranking):
    return [entry.config for entry in ranking.configs]


def refused(backend, name, value, **options):
    with pytest.raises(InputError, match=backend) as caught:
        rank(backend, LARGE, properties={name: value}, **options)
    return caught.value.field == f"properties.{name}"


@pytest.mark.parametrize("backend", GPUS)
def test_a_backends_own_values_change_nothing(backend):
    own = default_properties(backend)
    assert tuple(own) == PROPERTIES
    assert rank(backend, LARGE, properties=own, constraints={}, flags=8) == usual(backend, LARGE)


ABILITIES = {
    "has_slice_k": ({"cutlass", "generic"}, DEEP, lambda c: c.warp_k == c.tile_k),
    "has_col_major_raster": (
        GPUS.keys() - {"cutlass"},
        LARGE,
        lambda c: c.raster == "along_m" if c.raster else c.swizzle == 1,
    ),
    "supports_cluster_config": (CLUSTERED, LARGE, lambda c: c.cluster_m == c.cluster_n == 1),
}


@pytest.mark.parametrize("backend", GPUS)
@pytest.mark.parametrize("name", ABILITIES)
def test_an_ability_can_be_taken_away_but_not_given(backend, name):
    having, problem, holds = ABILITIES[name]
    assert default_properties(backend)[name] == (backend in having)
    if backend not in having:
        assert refused(backend, name, True)
        return
    gpu = "a100" if name == "has_slice_k" else None
    assert not all(map(holds, configs(rank(backend, problem, gpu, count=400))))
    assert all(map(holds, configs(rank(backend, problem, gpu, count=400, properties={name: 0}))))


@pytest.mark.parametrize("backend", GPUS)
def test_without_a_warp_config_the_warp_tile_is_the_squarest(backend):
    if backend not in ("cutlass", "nvfuser", "generic"):
        assert refused(backend, "requires_warp_config", True)
        return
    only = {"tile_m": 128, "tile_n": 128, "warp_m": 64, "warp_n": 64}
    square = rank(backend, LARGE, "a100", constraints=only).configs[0].config
    both = [square, dataclasses.replace(square, warp_m=128, warp_n=32)]
    assert not rank(backend, LARGE, "a100", candidates=both).rejected
    ranking = rank(backend, LARGE, "a100", candidates=both, properties={"requires_warp_config": 0})
    assert configs(ranking) == [square]
    assert "properties.requires_warp_config" in ranking.rejected[0].reason


@pytest.mark.parametrize("backend", GPUS)
def test_odd_clusters_can_be_ruled_out(backend):
    if backend not in CLUSTERED:
        assert refused(backend, "supports_odd_cluster_n", False)
        return
    after = rank(backend, LARGE, properties={"supports_odd_cluster_n": False})
    odd = [
        {(c.cluster_m, c.cluster_n) for c in configs(ranking) if c.cluster_n % 2}
        for ranking in (usual(backend, LARGE), after)
    ]
    assert (2, 1) in odd[0]
    assert odd[1] == {(1, 1)}


@pytest.mark.parametrize("backend", GPUS)
def test_a_fallback_cluster_fills_the_sms_that_large_clusters_leave(backend):
    name = "supports_fallback_cluster"
    if backend not in ("cutlass3", "generic"):
        assert refused(backend, name, True)
        return
    with pytest.raises(InputError, match="only sm100"):
        rank(backend, LARGE, properties={name: True})
    problem, cluster = Problem(8192, 8192, 4096), {"cluster_m": 4, "cluster_n": 1}
    best = rank(backend, problem, "b200", constraints=cluster).configs[0]
    helped = gemmwise.estimate(problem, "b200", best.config, backend=backend, properties={name: 1})
    assert 0.8 * best.runtime_s < helped.metrics.runtime_s < best.runtime_s


KINDS = {
    "triton": {"out_of_place"},
    "inductor": {"out_of_place"},
    "cutlass": {"in_place", "out_of_place", "stream_k"},
    "cutlass3": {"out_of_place", "stream_k"},
    "nvfuser": {"in_place"},
    "generic": {"in_place", "out_of_place", "stream_k", "segment_k"},
}


def kinds(ranking):
    split = (c for c in configs(ranking) if c.split_k > 1 or c.split_k_kind == "stream_k")
    return {config.split_k_kind or "out_of_place" for config in split}


@pytest.mark.parametrize("backend", GPUS)
def test_each_kind_of_split_is_the_only_one_or_refused(backend):
    assert kinds(rank(backend, DEEP, count=None)) == KINDS[backend]
    for kind in SPLIT_K_KINDS:
        if kind == "none" or kind in KINDS[backend]:
            ranking = rank(backend, DEEP, count=50, properties={"split_k_kind": kind})
            assert kinds(ranking) == {kind} - {"none"}
        else:
            assert refused(backend, "split_k_kind", kind)


@pytest.mark.parametrize("backend", GPUS)
def test_splits_shrink_to_the_workspace(backend):
    best = usual(backend, DEEP).configs[0]
    assert kinds(usual(backend, DEEP))
    without = rank(backend, DEEP, properties={"workspace_size": 0})
    assert not kinds(without)
    assert without.configs[0].runtime_s > best.runtime_s


def test_a_workspace_holds_one_fp32_tile_for_each_part():
    config = gemmwise.Config("tiled", 64, 64, 64, stages=3, warps=4, split_k=4)
    need = 4 * DEEP.m * DEEP.n * 4
    for room, legal in ((need, 1), (need - 1, 0)):
        ranking = rank("triton", DEEP, candidates=[config], properties={"workspace_size": room})
        assert len(ranking.configs) == legal


def test_only_the_generic_backend_takes_another_swizzler():
    name = "cta_swizzler_builtin_kind"
    assert all(refused(backend, name, "generic") for backend in GPUS.keys() - {"generic"})
    best = usual("generic", LARGE).configs[0].config
    orders = [(8, "along_m"), (3, "along_m"), (300, "along_n")]
    three = [dataclasses.replace(best, swizzle=s, raster=raster) for s, raster in orders]
    for kind, kept in {
        "generic": [0, 1, 2],
        "nvfuser": [0, 1],
        "cutlass": [0],
        "triton": [2],
    }.items():
        ranking = rank("generic", LARGE, candidates=three, properties={name: kind})
        assert sorted(entry.index for entry in ranking.configs) == kept


@pytest.mark.parametrize("backend", GPUS)
def test_tiles_are_multiples_of_the_requirement(backend):
    for axis in "mn":
        ranking = rank(backend, SMALL, properties={f"cta_tile_{axis}_div_requirement": 128})
        before, after = (
            {getattr(config, f"tile_{axis}") % 128 for config in configs(each)}
            for each in (usual(backend, SMALL), ranking)
        )
        assert before != after == {0}


@pytest.mark.parametrize("backend", GPUS)
def test_shared_memory_adds_up(backend):
    """A formula fixes the start, and a cap reads off the sum."""
    config = next(c for c in configs(usual(backend, LARGE)) if c.tile_m == c.tile_n == 128)
    added = {"high_smem_alignment": 1024, "smem_epilogue": 128 * 128 * 2, "smem_carveout_size": 1}
    for name, extra in added.items():
        for cap, legal in ((5000 + extra, 1), (4999 + extra, 0)):
            limits = {"shared_memory": "5000", "max_shared_memory_bytes": cap}
            options = {"properties": {name: 1}, "constraints": limits}
            assert len(rank(backend, LARGE, candidates=[config], **options).configs) == legal


@pytest.mark.parametrize("backend", GPUS)
def test_a_carveout_costs_stages_rather_than_tiles(backend):
    only = {"tile_m": 128, "tile_n": 128, "tile_k": 64}
    before, after = (
        max(
            c.stages for c in configs(rank(backend, LARGE, constraints=only, properties={15: size}))
        )
        for size in (0, 80_000)
    )
    assert 2 <= after < before


@pytest.mark.parametrize("backend", GPUS)
def test_epilogue_registers_spill(backend):
    best = usual(backend, LARGE).configs[0].config
    spills = [
        gemmwise.estimate(
            LARGE, GPUS[backend], best, backend=backend, properties={"epilogue_registers": count}
        ).breakdown.spill_s
        for count in (0, 200)
    ]
    assert spills[0] < spills[1]


@pytest.mark.parametrize("backend", ["triton", "inductor", "cutlass", "cutlass3", "generic"])
def test_fp8_without_fast_accumulation_is_that_problem(backend):
    fast = Problem(512, 512, 4096, precision="fp8", scaling="tensor")
    ranking = rank(backend, fast, "h100", count=1, properties={"disable_fast_acc_for_fp8": True})
    assert not ranking.problem.fast_accum
    slow = dataclasses.replace(fast, fast_accum=False)
    assert ranking == rank(backend, slow, "h100", count=1)
