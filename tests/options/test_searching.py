"""Flags, constraints and callbacks in-process, and how options are spelled."""

import enum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import Callbacks, InputError, Problem
from gemmwise.types.options import as_options
from gemmwise.types.options.constraints import CONSTRAINTS
from gemmwise.types.options.properties import PROPERTIES

BACKENDS = ("triton", "inductor", "cutlass", "cutlass3", "nvfuser", "generic")
DEEP = Problem(64, 256, 32768)
SMALL = gemmwise.Config("tiled", 64, 64, 32, stages=3, warps=4)


def rank(problem=DEEP, backend="triton", **options):
    gpu = "a100" if backend == "cutlass" else "h100"
    return gemmwise.rank(problem, gpu, backend=backend, **options)


def configs(ranking):
    return [entry.config for entry in ranking.configs]


def compiled(config):
    return config.kernel, config.tile_m, config.tile_n, config.tile_k, config.stages, config.warps


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_flag_changes_the_search(backend):
    usual = rank(backend=backend, count=None)
    assert any(config.split_k > 1 for config in configs(usual))

    bare = rank(backend=backend, count=20, flags=["disable_opt_pipeline"])
    assert {(entry.config.split_k, entry.basis) for entry in bare.configs} == {(1, "analytic")}
    assert bare.revision == usual.revision
    learned = rank(backend=backend, count=20, flags=1 | 8)
    assert {(e.config.split_k, e.basis) for e in learned.configs} == {(1, usual.configs[0].basis)}

    kernels = set(map(compiled, configs(rank(backend=backend, count=None, flags=2))))
    assert len(kernels) == len({kernel[:3] for kernel in kernels})
    assert 2 * len(kernels) < len(set(map(compiled, configs(usual))))

    slowest_s = usual.configs[0].runtime_range_s[1]
    refined = rank(backend=backend, count=None, flags=4).configs
    assert refined == tuple(e for e in usual.configs if e.runtime_s <= slowest_s) != usual.configs

    assert set(configs(rank(backend=backend, count=None, flags=32))) > set(configs(usual))

    with pytest.raises(InputError, match="needs stored timings"):
        rank(backend=backend, flags=16)


def test_a_reduced_space_serves_a_workload_with_fewer_kernels_and_little_loss():
    shapes = [(m, n, 4096) for m in (1, 24, 100, 200, 400, 900, 3000) for n in (1536, 5120, 14336)]
    usual, reduced = (gemmwise.rank_workload(shapes, "h100", count=1, flags=f) for f in (0, 2))
    counts = [
        len({compiled(entry.ranking.configs[0].config) for entry in workload.entries})
        for workload in (usual, reduced)
    ]
    assert counts[1] < counts[0]
    assert reduced.totals.runtime_s < 1.15 * usual.totals.runtime_s


def test_flags_with_candidates():
    both = [SMALL, rank().configs[0].config]
    refined = rank(candidates=both, flags="refine_candidates_using_timing_model")
    assert (configs(refined), [each.index for each in refined.rejected]) == (both[1:], [0])
    for flag in ("reduce_output_space", "mafi_seeds"):
        with pytest.raises(InputError, match=flag):
            rank(candidates=both, flags=[flag])


@pytest.mark.parametrize(
    ("backend", "field", "value"),
    [
        ("triton", "tile_m", 16),
        ("triton", "tile_k", 16),
        ("triton", "swap_operands", True),
        ("inductor", "kernel", "tiled"),
        ("cutlass", "split_k", 3),
        ("cutlass3", "split_k_kind", "stream_k"),
        ("nvfuser", "cluster_n", 4),
        ("generic", "raster", "along_n"),
    ],
)
def test_a_constraint_finds_what_the_backend_would_not_propose(backend, field, value):
    problem = Problem(4096, 4096, 4096)
    found = configs(rank(problem, backend, constraints={field: value}))
    assert [getattr(config, field) for config in found] == [value] * 8
    assert not rank(problem, backend, candidates=found).rejected


@settings(max_examples=8)
@given(
    backend=st.sampled_from(["triton", "cutlass"]),
    sizes=st.tuples(*[st.integers(1, 300).map(lambda size: 16 * size)] * 3),
    most=st.fixed_dictionaries(
        {"stages": st.integers(2, 6), "tile_n": st.integers(32, 256), "split_k": st.integers(1, 5)}
    ),
    properties=st.fixed_dictionaries({15: st.integers(0, 90_000), 12: st.integers(0, 64)}),
)
def test_what_is_ranked_obeys_the_options_and_is_estimated_alike(backend, sizes, most, properties):
    options = {
        "constraints": {name: {"max": most[name]} for name in most},
        "properties": properties,
    }
    ranking = rank(sizes, backend, **options)
    assert all(getattr(c, name) <= most[name] for c in configs(ranking) for name in most)
    again = rank(sizes, backend, candidates=configs(ranking), **options)
    assert configs(again) == configs(ranking)
    best = ranking.configs[0]
    detail = gemmwise.estimate(sizes, ranking.gpu, best.config, backend=backend, **options)
    assert detail.metrics.runtime_s == pytest.approx(best.runtime_s, rel=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_callbacks_agree_with_their_declarative_forms(backend):
    def smem(config, problem):
        return config.stages * config.tile_k * max(config.tile_m, config.tile_n) * 3 * 2

    formula = "stages * tile_k * max(tile_m, tile_n) * 3 * a_bytes"
    pairs = [
        (Callbacks(is_valid=lambda c, p: c.tile_n * 2 >= p.n), {"tile_n": {"min": 128}}),
        (Callbacks(shared_memory=smem), {"shared_memory": formula}),
        (Callbacks(concurrent_ctas=lambda c, p: 1), {"max_concurrent_ctas": 1}),
    ]
    everything = rank(Problem(2048, 256, 512), backend, count=None)
    some = configs(everything)[:: len(everything.configs) // 40]
    problem, gpu = everything.problem, "a100" if backend == "nvfuser" else everything.gpu
    if backend == "nvfuser":
        some = configs(gemmwise.rank(problem, gpu, backend=backend, count=None))[::10]

    def ask(**options):
        return gemmwise.rank(problem, gpu, backend=backend, candidates=some, **options).configs

    for callbacks, constraints in pairs:
        assert ask(callbacks=callbacks) == ask(constraints=constraints) != ask()


def test_ctas_on_an_sm_follow_the_options():
    def resident(**options):
        return gemmwise.estimate((4096, 4096, 4096), "h100", SMALL, **options).ctas_per_sm

    assert resident() > 3
    assert resident(constraints={"max_concurrent_ctas": 3}) == 3
    assert resident(constraints={"shared_memory": "100 * 1024"}) == 2
    assert resident(properties={"epilogue_registers": 200}) == 2
    assert resident(callbacks=Callbacks(concurrent_ctas=lambda config, problem: 9)) == 9


def test_a_callback_is_asked_afresh():
    widths = [64]
    callbacks = Callbacks(is_valid=lambda config, problem: config.tile_n == widths[-1])
    assert rank(callbacks=callbacks).configs[0].config.tile_n == 64
    widths.append(128)
    assert rank(callbacks=callbacks).configs[0].config.tile_n == 128


@pytest.mark.parametrize(
    ("field", "options"),
    [
        ("properties.cta_tile_n_div_requirement", {"properties": {13: 64, 14: 1000}}),
        ("constraints.stages", {"constraints": {"tile_m": 64, "stages": 99}}),
        ("constraints.max_shared_memory_bytes", {"constraints": {"max_shared_memory_bytes": 9}}),
        ("callbacks.is_valid", {"callbacks": Callbacks(is_valid=lambda c, p: False)}),
        ("callbacks.concurrent_ctas", {"callbacks": Callbacks(concurrent_ctas=lambda c, p: 0)}),
    ],
)
def test_the_option_that_removes_the_last_config_is_named(field, options):
    with pytest.raises(InputError, match="removes the last") as caught:
        gemmwise.rank_workload([DEEP], "h100", **options)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"properties": {"split_kind": 0}}, "nearest names are split_k_kind"),
        ({"properties": {16: 0}}, "properties: got 16"),
        ({"properties": {"has_slice_k": 2}}, "give true or false"),
        ({"properties": {13: 0}}, "from 1 to"),
        ({"properties": {12: 1, "EPILOGUE_REGISTERS": 2}}, "two values"),
        ({"flags": 64}, "from 0 to 63"),
        ({"flags": True}, "flags: got True"),
        ({"constraints": {"stages": []}}, "1 to 64"),
        ({"constraints": {"stages": {"min": 4, "max": 3}}}, "allows nothing"),
        ({"constraints": {"stages": {"most": 4}}}, "give one of min, max"),
        ({"constraints": {"kernel": "pingpong"}}, "give some of tiled"),
        ({"constraints": {"cluster_m": 2}}, "has no cluster_m"),
        ({"constraints": {"shared_memory": "tile_mm"}}, "did you mean tile_m"),
        ({"constraints": {"shared_memory": "9 ** 9"}}, "no formula"),
        ({"constraints": {"shared_memory": "stages.min"}}, "no formula"),
        ({"constraints": {"shared_memory": "1 / (stages - stages)"}}, "gives inf"),
        ({"callbacks": print}, "give a gemmwise.Callbacks"),
        ({"callbacks": Callbacks(shared_memory=lambda c, p: None)}, "shared_memory: got None"),
    ],
)
def test_a_bad_option_says_how_to_mend_it(options, message):
    with pytest.raises(InputError, match=message):
        rank(**options)


def test_upstreams_spellings_are_the_same_options():
    bits = enum.IntEnum("Flags", {"REDUCE": 2, "PERF": 8})
    ours = as_options(
        {"split_k_kind": "stream_k", "smem_epilogue": True},
        ["reduce_output_space", "perf_model_based_auto_tuning"],
    )
    assert ours == as_options({"SMEM_EPILOGUE": 1, 6: "STREAM_K"}, bits.REDUCE | bits.PERF)
    assert ours == as_options({"5": 1, "6": 3}, [bits.PERF, "NONE", "REDUCE_OUTPUT_SPACE"])
    assert ours == as_options({5: True, 6: 3.0, 8: None}, "Reduce_Output_Space | 8")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("19.e*/(, )-min_stages"),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["min", "max", ""]), inner),
    max_leaves=3,
)


@settings(max_examples=100)
@given(st.sampled_from(PROPERTIES + CONSTRAINTS + ("flags",)), VALUES)
def test_any_json_is_refused_or_survives_being_stored(name, value):
    part = "properties" if name in PROPERTIES else "constraints"
    try:
        options = as_options(**({name: value} if name == "flags" else {part: {name: value}}))
    except InputError:
        return
    assert as_options(**options.to_dict()) == options


@pytest.mark.parametrize(
    ("backend", "options", "field", "step"),
    [
        ("cutlass3", {"constraints": {"tile_n": 80}}, "tile_n", 80),
        ("nvfuser", {"constraints": {"tile_n": 96, "tile_k": 32}}, "tile_n", 96),
        ("generic", {"properties": {"cta_tile_m_div_requirement": 48}}, "tile_m", 48),
        ("triton", {"properties": {"cta_tile_m_div_requirement": 48}}, "tile_m", 48),
    ],
)
def test_a_tile_that_is_never_proposed_is_resized_to(backend, options, field, step):
    problem = Problem(512, 4096, 4096)
    found = configs(rank(problem, backend, **options))
    assert {getattr(config, field) % step for config in found} == {0}
    assert not rank(problem, backend, candidates=found).rejected


def test_a_divisor_wider_than_any_tile_is_blamed():
    with pytest.raises(InputError, match=r"^properties\.cta_tile_n_div_requirement: removes"):
        rank(properties={"cta_tile_n_div_requirement": 2**31 - 1})


def test_a_bound_with_two_values_is_refused():
    with pytest.raises(InputError, match=r"^constraints\.stages\.min: has two values"):
        as_options(constraints={"stages": {"min": 2, "MIN": 5}})
