"""Triton's names for a config's fields are taken wherever a config is."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import gemmwise
from gemmwise import Config, InputError
from gemmwise.cli import app
from gemmwise.cli.typed_config import parse_config
from gemmwise.formats.triton_knobs import to_config

PROBLEM = {"m": 8, "n": 2048, "k": 4096, "precision": "fp16"}
KWARGS = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 4}
LAUNCH = {"num_warps": 4, "num_stages": 5}
SPELLED = KWARGS | LAUNCH
CONFIG = Config("tiled", 16, 128, 64, stages=5, warps=4, swizzle=4)
OURS = CONFIG.to_dict()


@pytest.fixture
def triton_config():
    import triton

    return triton.Config(KWARGS, **LAUNCH, pre_hook=print)


@pytest.fixture(params=["in-process", "client"])
def asker(request):
    return gemmwise if request.param == "in-process" else request.getfixturevalue("client")


def without(fields, name):
    return {key: value for key, value in fields.items() if key != name}


@pytest.mark.parametrize(
    ("fields", "differences"),
    [
        (SPELLED, {}),
        ({"BM": 16, "BN": 128, "BK": 64, "GROUP_M": 4} | LAUNCH, {}),
        ({"block_m": 16, "blockN": 128, "TILE_K": 64.0, "GROUP_SIZE": 4} | LAUNCH, {}),
        ({"kwargs": KWARGS, "num_ctas": 1, "maxnreg": None, "pre_hook": None} | LAUNCH, {}),
        (without(OURS, "warps") | {"num_warps": 4}, {}),
        (OURS | SPELLED, {}),
        (SPELLED | {"kernel": "tma", "SPLIT_K": 2}, {"kernel": "tma", "split_k": 2}),
        (SPELLED | {"SWAP_AB": 1}, {"swap_operands": True}),
        (SPELLED | {"SPLIT_K": 0, "GROUP_SIZE_M": 0, "num_stages": 0}, {"swizzle": 1, "stages": 1}),
        (SPELLED | {"GROUP_SIZE": 128}, {"knobs": {"GROUP_SIZE": 128}}),
        (
            SPELLED | {"EVEN_K": True, "num_ctas": 2, "knobs": {"BLOCK_M": 3}},
            {"knobs": {"EVEN_K": 1, "num_ctas": 2, "BLOCK_M": 3}},
        ),
    ],
)
def test_each_spelling_gives_the_same_stored_key(fields, differences):
    assert Config.from_dict(fields).key == Config.from_dict(OURS | differences).key


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (SPELLED | {"BLOCK_M": 32}, "^config: has BLOCK_SIZE_M=16 and BLOCK_M=32, .* tile_m;"),
        (OURS | {"num_warps": 8}, "^config: has warps=4 and num_warps=8"),
        ({"kwargs": KWARGS | {"num_stages": 2}} | LAUNCH, "num_stages=5 and num_stages=2"),
        (SPELLED | {"UNROLL": 2, "knobs": {"UNROLL": 4}}, "UNROLL=2 and UNROLL=4"),
        (KWARGS, "^num_stages: is missing"),
        (without(SPELLED, "BLOCK_SIZE_K"), "^BLOCK_K: is missing"),
        (SPELLED | {"BLOCK_SIZE_N": "128"}, "^BLOCK_SIZE_N: got '128'; give a whole number"),
        (SPELLED | {"ACTIVATION": "relu"}, "^ACTIVATION: got 'relu'; give a whole number"),
        (without(SPELLED, "BLOCK_SIZE_M") | {"BLOK_M": 16}, "no field 'BLOK_M'; .* BLOCK_M"),
        (OURS | {"swizle": 4}, "no field 'swizle'; did you mean swizzle"),
        (without(OURS, "kernel") | {"num_warps": 4}, "^kernel: is missing"),
        (OURS | {"stages": 0, "num_warps": 4}, "^stages: got 0"),
        (SPELLED | {"KNOBS": {"A": 1}}, "^KNOBS: got"),
        (SPELLED | {"kwargs": [1]}, "^kwargs: got"),
        (SPELLED | {f"KNOB_{i}": i for i in range(33)}, "^knobs: has 33 entries"),
        (SPELLED | {f"KNOB_{i}": i for i in range(999)}, "^config: has 1,005 names"),
    ],
)
def test_a_refusal_speaks_in_the_names_that_were_given(fields, message):
    with pytest.raises(InputError, match=message):
        Config.from_dict(fields)


@given(
    tile=st.sampled_from(["BLOCK_{}", "BLOCK_SIZE_{}", "B{}", "BLK_{}", "TILE_{}", "{}_BLOCK"]),
    sizes=st.tuples(*[st.integers(1, 512)] * 3),
    more=st.dictionaries(
        st.sampled_from(["GROUP_M", "GROUP_SIZE", "SPLIT_K", "UNROLL", "num_ctas", "maxnreg"]),
        st.integers(0, 4),
    ),
)
def test_a_config_is_read_as_the_pruner_and_the_importer_read_it(tile, sizes, more):
    fields = dict(zip(map(tile.format, "MNK"), sizes, strict=True)) | LAUNCH | more
    assert Config.from_dict(fields) == to_config(fields)


@given(
    st.dictionaries(
        st.sampled_from([*SPELLED, *OURS, "kwargs", "knobs", "SWAP_AB", "num_ctas"]) | st.text(),
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
            lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
            max_leaves=3,
        ),
        max_size=3,
    )
)
def test_any_json_beside_a_spelled_config_is_taken_or_refused_cleanly(more):
    with contextlib.suppress(InputError):
        config = Config.from_dict(SPELLED | more)
        assert Config.from_dict(json.loads(config.key)) == config


def test_python_takes_a_triton_config_and_its_fields(asker, triton_config):
    forms = [triton_config, triton_config.all_kwargs(), vars(triton_config), CONFIG]
    ranking = asker.rank(PROBLEM, "l40s", candidates=forms)
    assert [each.config for each in ranking.configs] == [CONFIG] * 4
    assert asker.estimate(PROBLEM, "l40s", triton_config).config == CONFIG


def test_http_takes_them_in_questions_timings_and_results(http):
    question = {"problem": PROBLEM, "gpu": "h100"}
    ranking = http.post("/v1/rank", json=question | {"candidates": [SPELLED]}).json()
    assert ([each["config"] for each in ranking["configs"]], ranking["rejected"]) == ([OURS], [])
    estimate = http.post("/v1/estimate", json=question | {"config": SPELLED}).json()
    assert estimate["config"] == OURS

    timing = {"problem": PROBLEM, "config": SPELLED, "runtime_s": estimate["metrics"]["runtime_s"]}
    clash = timing | {"config": SPELLED | {"warps": 8}}
    refusal = http.post("/v1/timings", json={"gpu": "h100", "timings": [timing, clash]}).json()
    assert refusal["detail"].startswith("timings[1].config: has num_warps=4 and warps=8")
    http.post("/v1/timings", json={"gpu": "h100", "timings": [timing]}).raise_for_status()
    ranking = http.post("/v1/rank", json=question | {"candidates": [OURS]}).json()
    assert ranking["configs"][0]["basis"] == "measured"

    job = http.post("/v1/jobs", json={"kind": "validate", "gpu": "h100", "problems": [PROBLEM]})
    lease = http.post("/v1/leases", json={"worker": "w", "gpu": "h100", "kernel_version": "1"})
    names = {"tile_m": "BM", "tile_n": "BN", "tile_k": "BK", "warps": "num_warps"}
    timings = [
        timing | {"config": {names.get(name, name): v for name, v in entry["config"].items()}}
        for entry in lease.json()["entries"]
    ]
    http.post(f"/v1/leases/{lease.json()['lease']}/result", json={"timings": timings})
    assert http.get(f"/v1/jobs/{job.json()['id']}").json()["timed"] == 8


def test_a_custom_backend_takes_a_kernels_further_arguments(client):
    client.put_backend("mine")
    [entry] = client.rank(PROBLEM, "h100", backend="mine", candidates=[SPELLED | {"X": 2}]).configs
    assert entry.config.knobs == (("X", 2),)


def test_a_timing_takes_a_triton_config(triton_config):
    assert gemmwise.Timing(gemmwise.Problem(**PROBLEM), triton_config, 1e-5).config == CONFIG


@pytest.mark.parametrize("backend", ["triton", "inductor"])
def test_a_built_in_backend_names_the_arguments_that_it_lacks(backend):
    with pytest.raises(InputError, match="omit EVEN_K, or make a custom backend"):
        gemmwise.estimate(PROBLEM, "h100", SPELLED | {"EVEN_K": True}, backend=backend)


def test_constraints_take_them():
    ranking = gemmwise.rank(PROBLEM, "h100", constraints={"BLOCK_N": 64, "num_stages": {"max": 3}})
    assert {(each.config.tile_n, each.config.stages <= 3) for each in ranking.configs} == {
        (64, True)
    }
    with pytest.raises(InputError, match="'BLOCK_N' and 'tile_n'"):
        gemmwise.rank(PROBLEM, "h100", constraints={"BLOCK_N": 64, "tile_n": 32})


def test_the_command_line_takes_a_config_as_it_is_written_or_printed(triton_config):
    texts = [
        json.dumps(SPELLED),
        repr(SPELLED),
        str(triton_config),
        f"{triton_config};",
        f"triton.Config({KWARGS}, num_warps=4, num_stages=5)",
        f"Config(kwargs = {json.dumps(KWARGS)},\n    num_warps = 4, num_stages = 5),",
        "BLOCK_M=16 BLOCK_N=128 BLOCK_K=64 GROUP_M=4 num_warps=4 num_stages=5",
        "TILED 16X128X64 num_stages=5 WARPS=4 group_m=4",
        str(CONFIG),
    ]
    assert [parse_config(text) for text in texts] == [CONFIG] * len(texts)
    words = ["estimate", "8x2048x4096", "--gpu", "h100", "--constraint", "num_warps=4", "--json"]
    result = CliRunner().invoke(app, [*words, "--config", str(triton_config)])
    assert json.loads(result.stdout)["config"] == OURS


@pytest.mark.parametrize("backend", ["triton", "inductor", "cutlass", "cutlass3", "hopper"])
def test_the_command_line_takes_each_config_as_it_prints(backend):
    configs = [each.config for each in gemmwise.rank(PROBLEM, "h100", backend=backend).configs]
    assert [parse_config(str(config)) for config in configs] == configs

    words = ["rank", "8x2048x4096", "--gpu", "h100", "--precision", "fp16", "--backend", backend]
    rows = re.findall(
        r"^\d +(\w+ +\w+) +(\d+) +(\d+) (.*?) [\d.]+ +[\d.]+-",
        CliRunner().invoke(app, words).stdout,
        re.MULTILINE,
    )
    assert [parse_config("{} stages={} warps={} {}".format(*row)) for row in rows] == configs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tiled 16x128x64 BLOCK_M=32 stages=5 warps=4", "tile_m=16 and BLOCK_M=32"),
        ("tiled 16x128x64 tile_m=32 stages=5 warps=4", "'16x128x64' and 'tile_m=32'"),
        ("tiled 16x128x64 stages=5 warps=4 stages=3", "'stages=5' and 'stages=3'"),
        ("tiled 16x128 stages=5 warps=4", "'tiled' and '16x128'"),
        ('{"BLOCK_M": 16,', "is not valid JSON"),
    ],
)
def test_the_command_line_refuses_words_that_disagree(text, message):
    with pytest.raises(InputError, match=message):
        parse_config(text)


@pytest.mark.parametrize(
    "malformed",
    [{}, KWARGS, SPELLED | {"BLOCK_M": 32}, SPELLED | {"GRUOP_M": 4}, OURS | {"tile_m": "16"}],
)
def test_a_malformed_candidate_never_leads_to_cublas(asker, malformed):
    alone = asker.rank(PROBLEM, "h100", candidates=[malformed])
    assert not alone.prefer_vendor and "cuBLAS" not in alone.advice
    assert f"Mend candidate 0 and ask again: {alone.rejected[0].reason}" in alone.advice

    slow = OURS | {"tile_m": 256, "tile_k": 16}
    assert asker.rank(PROBLEM, "h100", candidates=[slow]).advice.startswith("Use cuBLAS")
    beside = asker.rank(PROBLEM, "h100", candidates=[slow | {"stages": 50}, slow, malformed])
    assert "Mend candidate 2" in beside.advice and "cuBLAS" not in beside.advice


def test_a_malformed_candidate_does_not_hide_a_winner():
    problem = (16, 4096, 4097)
    best = gemmwise.rank(problem, "h100")
    ranking = gemmwise.rank(problem, "h100", candidates=[{}, best.configs[0].config])
    assert ranking.advice == best.advice and "Use the first config" in best.advice


@pytest.mark.parametrize("candidates", [[], [OURS | {"stages": 50}], [OURS | {"kernel": "tilde"}]])
def test_a_program_still_falls_back_where_nothing_can_run(asker, candidates):
    ranking = asker.rank(PROBLEM, "h100", candidates=candidates)
    assert ranking.prefer_vendor and "cuBLAS" not in ranking.advice
