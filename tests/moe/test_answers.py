"""Stored times here are fixtures."""

import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import Conditions, InputError, MoeLayer, Problem, Timing, TimingBatch
from gemmwise.backends import find_backend
from gemmwise.backends.moe.launches import launches
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.types.moe import BATCH_SIZES, ENGINE_KEYS, Routing, read_engine_config

QWEN = MoeLayer(128, 8, 2048, 768)
DEEPSEEK = MoeLayer(256, 8, 7168, 256, "fp8", "block")
ASKED = {"layer": dataclasses.asdict(QWEN), "gpu": "h100", "engine": "vllm"}


def entry(*values):
    return dict(zip(ENGINE_KEYS, values, strict=True))


def best(layer, tokens, gpu="h100", engine="vllm", **more):
    return gemmwise.moe_configs(layer, gpu, engine=engine, tokens=tokens, **more).configs[0]


def test_the_routes_and_the_client_answer_as_the_functions_do(http, client):
    table = {"64": entry(128, 32, 64, 1, 8, 2), "triton_version": "3.8.0"}
    for name, more in (
        ("moe_configs", {"tokens": 64, "candidates": [table["64"], {}], "skew": 0.5}),
        ("moe_tables", {"tokens": [1, 512], "histogram": [1, 2] * 64}),
        ("review_moe_table", {"table": table}),
    ):
        assert getattr(client, name)(**ASKED, **more) == getattr(gemmwise, name)(**ASKED, **more)
    answer = http.post("/v1/moe/configs", json=ASKED | {"tokens": 64, "count": 3}).json()
    times = [each["runtime_s"] for each in answer["configs"]]
    assert times == sorted(times) and len(times) == 3
    assert answer["default"]["config"] == entry(32, 64, 128, 1, 4, 3)
    (table,) = http.post("/v1/moe/tables", json=ASKED).json()["files"].values()
    assert list(table) == list(map(str, BATCH_SIZES))


def test_candidates_keep_their_places_and_are_priced_as_proposals_are():
    good = best(DEEPSEEK, 64, engine="sglang")
    candidates = [entry(64, 128, 256, 1, 4, 3), entry(64, 128, 128, 1, 4, 50), "16", good.config]
    ranking = gemmwise.moe_configs(
        DEEPSEEK, "h100", engine="sglang", tokens=64, candidates=candidates
    )
    assert ranking.configs == (dataclasses.replace(good, index=3),)
    reasons = [each.reason for each in ranking.rejected]
    assert "wrong results" in reasons[0] and "shared memory" in reasons[1] and "'16'" in reasons[2]
    # vLLM narrows such a tile itself.
    assert best(DEEPSEEK, 64, candidates=candidates[:1]).config["BLOCK_SIZE_K"] == 128


@settings(max_examples=25)
@given(
    st.sampled_from([1, 8, 60, 256]),
    st.sampled_from([(4096, 128), (2880, 352), (7168, 2048), (512, 96)]),
    st.sampled_from(
        [("bf16",), ("fp8", "block"), ("fp8", "row"), ("int8",), ("w8a16",), ("w4a16", None, 32)]
    ),
    st.sampled_from(["l40s", "h200", "b200", "rtx_pro_6000"]),
    st.sampled_from(["vllm", "sglang"]),
    st.sampled_from(BATCH_SIZES),
)
def test_a_table_holds_only_what_launches(experts, sizes, kind, gpu, engine, tokens):
    layer = MoeLayer(experts, min(experts, 4), *sizes, *kind)
    (batch,) = gemmwise.moe_tables(layer, gpu, engine=engine, tokens=tokens).batches
    chosen, gpu = batch.chosen, gemmwise.find_gpu(gpu)
    configs = list(map(read_engine_config, chosen.configs))
    pair = launches(layer, tokens, Routing())
    for problem, config in zip(pair, configs, strict=True):
        assert find_backend(engine).rejections(problem, gpu, [config]) == {}
        assert config.tile_k <= 128 or layer.scaling != "block"
    assert configs[0].tile_m == configs[1].tile_m
    assert sum(terms_of(each, gpu).roofline_s for each in pair) <= chosen.runtime_s
    assert chosen.runtime_range_s[0] <= chosen.runtime_s < chosen.runtime_range_s[1]


def test_the_default_stays_unless_the_lead_is_clear_for_its_basis():
    for gpu, basis, margin in (("h100", "calibrated", 1.03), ("a100", "analytic", 1.1)):
        batches = gemmwise.moe_tables(QWEN, gpu, engine="vllm", tokens=BATCH_SIZES[3:]).batches
        assert {each.chosen.basis for each in batches} == {basis}
        kept = [each for each in batches if each.keeps_default]
        assert all(each.chosen == each.default and each.gain == 1 for each in kept)
        assert any(best(QWEN, each.tokens, gpu).runtime_s < each.default.runtime_s for each in kept)
        assert all(each.gain > margin for each in batches if not each.keeps_default)


def test_only_what_was_timed_is_called_calibrated():
    assert best(QWEN, 64).basis == best(DEEPSEEK, 64).basis == "calibrated"
    untimed = dataclasses.replace(DEEPSEEK, intermediate=192, expert_parallel=8)
    assert best(untimed, 64).basis == "transferred"
    near, far = best(QWEN, 64, "h20"), best(QWEN, 64, "l40s")
    assert (near.basis, far.basis) == ("transferred", "analytic")
    widths = [e.runtime_range_s[1] / e.runtime_s for e in (best(QWEN, 64), near, far)]
    assert widths == sorted(widths)


def test_routing_moves_the_time():
    even = best(QWEN, 16).runtime_s
    assert best(QWEN, 16, skew=2).runtime_s < 0.7 * even
    assert best(QWEN, 16, histogram=[1] * 8 + [0] * 120).runtime_s < 0.25 * even
    assert best(dataclasses.replace(QWEN, expert_parallel=8), 16).runtime_s < 0.3 * even
    assert best(dataclasses.replace(QWEN, gated=False), 16).runtime_s < 0.75 * even


def test_only_vllm_skips_the_sort_of_a_tiny_batch():
    up, gpu = (
        launches(QWEN, 4, Routing(histogram=[4] * 8 + [0] * 120)).up,
        gemmwise.find_gpu("h100"),
    )
    config = read_engine_config(entry(16, 64, 64, 1, 4, 3))
    tiles = [gemmwise.estimate(up, gpu, config, backend=e).tiles for e in ("vllm", "sglang")]
    assert tiles == [32 * 24, 8 * 24]


@pytest.mark.parametrize(
    ("layer", "gpu", "engine", "flag"),
    [
        (QWEN, "h100", "vllm", "--moe-backend triton"),
        (QWEN, "a100", "vllm", None),
        (DEEPSEEK, "h200", "vllm", None),
        (dataclasses.replace(DEEPSEEK, expert_parallel=2), "h200", "vllm", "--moe-backend triton"),
        (QWEN, "h100", "sglang", None),
        (QWEN, "b200", "sglang", "--moe-runner-backend triton"),
        (dataclasses.replace(QWEN, precision="w4a16"), "a100", "sglang", "Marlin"),
    ],
)
def test_it_says_when_the_engine_runs_another_kernel(layer, gpu, engine, flag):
    warning = gemmwise.moe_tables(layer, gpu, engine=engine, tokens=8).warning
    assert flag in warning if flag else warning is None


def test_a_review_finds_slow_and_wrong_entries_and_its_changes_mend_them():
    ours = gemmwise.moe_tables(DEEPSEEK, "h100", engine="sglang", tokens=[64, 512, 4096])
    up, down = (dict(table) for table in ours.files.values())
    up["64"], up["512"] = entry(128, 32, 64, 1, 8, 2), entry(64, 128, 256, 1, 4, 3)
    asked = {"layer": DEEPSEEK, "gpu": "h100", "engine": "sglang", "table": up, "down_table": down}
    slow, wrong, good = gemmwise.review_moe_table(**asked).entries
    assert slow.efficiency < 0.7 and "wrong results" in wrong.fault and wrong.given is None
    assert good.efficiency > 0.9 and good.changes is None
    for each in (slow, wrong):
        up[str(each.tokens)] |= each.changes
        down[str(each.tokens)] = down[str(each.tokens)] | (each.down_changes or {})
    assert [each.changes for each in gemmwise.review_moe_table(**asked).entries] == [None] * 3


@pytest.mark.parametrize(
    ("engine", "precision", "keys", "fault"),
    [
        ("vllm", "bf16", {"SPLIT_K": 4}, None),
        ("vllm", "w4a16", {}, "SPLIT_K: is missing"),
        ("sglang", "bf16", {"SPLIT_K": 1}, "SPLIT_K: is vLLM's"),
        ("sglang", "bf16", {"GROUP_SIZE_M": None}, "GROUP_SIZE_M: is missing"),
    ],
)
def test_a_review_knows_which_keys_each_launcher_takes(engine, precision, keys, fault):
    table = {"64": {k: v for k, v in (entry(16, 64, 64, 1, 4, 3) | keys).items() if v}}
    layer = dataclasses.replace(QWEN, precision=precision)
    (found,) = gemmwise.review_moe_table(layer, "h100", engine=engine, table=table).entries
    assert fault in found.fault if fault else found.fault is None


def test_stored_timings_decide_a_table_even_where_all_are_slower_than_expected(client):
    asked = ASKED | {"gpu": "a100"}
    ranking = client.moe_configs(**asked, tokens=64, count=5)
    configs = [read_engine_config(each.config) for each in (*ranking.configs, ranking.default)]
    pair = launches(QWEN, 64, Routing())
    timings = [
        Timing(problem, config, slowness * estimate.metrics.runtime_s)
        for problem in pair
        for estimate in [client.estimate(problem, "a100", configs[0], backend="vllm")]
        for config, slowness in zip(configs, (1.3, 1.3, 1.3, 1.3, 1.25, 1.3), strict=True)
    ]
    timings.append(Timing(pair.down, configs[0], failure="wrong result: 3 elements"))
    client.commit(TimingBatch(Conditions("a100", "vllm"), tuple(timings)))
    (batch,) = client.moe_tables(**asked, tokens=[64]).batches
    assert (batch.chosen.config, batch.chosen.basis) == (ranking.configs[4].config, "measured")
    assert batch.gain == pytest.approx(1.04)
    again = client.moe_configs(**asked, tokens=64, candidates=[ranking.configs[0].config])
    assert "wrong result" in again.rejected[0].reason


def test_sglang_gets_tma_for_the_one_gemm_where_it_was_timed_faster(client, http):
    asked, plain = ASKED | {"engine": "sglang", "gpu": "h20"}, entry(16, 64, 64, 1, 4, 3)
    by_tma = plain | {"USE_TMA": True}
    up, down = launches(QWEN, 64, Routing())
    timings = [
        Timing(problem, read_engine_config(config), share * estimate.runtime_s)
        for problem, shares in ((up, (0.85, 1)), (down, (1, 0.85)))
        for estimate in [client.rank(problem, "h20", backend="sglang").configs[0]]
        for config, share in zip((plain, by_tma), shares, strict=True)
    ]
    client.commit(TimingBatch(Conditions("h20", "sglang"), tuple(timings)))
    files = http.post("/v1/moe/tables", json=asked | {"tokens": [64]}).json()["files"]
    assert json.dumps(list(files.values())) == json.dumps([{"64": plain}, {"64": by_tma}])
    swapped = {"table": {"64": by_tma}, "down_table": {"64": plain}}
    (found,) = client.review_moe_table(**asked, **swapped).entries
    assert (found.changes, found.down_changes) == ({"USE_TMA": False}, {"USE_TMA": True})
    (elsewhere,) = client.review_moe_table(**asked | {"gpu": "a100"}, **swapped).entries
    assert "USE_TMA" in elsewhere.fault


def test_ungated_experts_get_no_tma():
    for gated in (True, False):
        layer = dataclasses.replace(QWEN, gated=gated)
        files = gemmwise.moe_tables(layer, "h100", engine="sglang", tokens=[64, 4096]).files
        assert ("USE_TMA" in json.dumps(files)) == gated


def test_a_stores_own_backend_may_keep_an_engines_name(client):
    client.put_backend("vllm", base="triton")
    assert client.rank((64, 64, 64), "h100", backend="vllm").configs
    assert client.moe_tables(**ASKED, tokens=[8]) == gemmwise.moe_tables(**ASKED, tokens=[8])


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"layer": {"experts": 8}}, "layer.top_k: is missing"),
        ({"layer": ASKED["layer"] | {"top_k": 200}}, "only 128 experts"),
        ({"layer": ASKED["layer"] | {"expert": 1}}, "did you mean experts"),
        ({"layer": ASKED["layer"] | {"precision": "nvfp4"}}, "other kernels, which read no table"),
        ({"layer": ASKED["layer"] | {"precision": "fp8"}, "gpu": "a100"}, "no fp8 arithmetic"),
        ({"layer": ASKED["layer"] | {"hidden": 2**20}}, "too large"),
        ({"engine": "trt"}, "give one of vllm, sglang"),
        ({"tokens": []}, "give 1 to 64"),
        ({"tokens": [0]}, "tokens: got 0"),
        ({"skew": -1}, "from 0 to 4"),
        ({"histogram": [1, 2]}, "each of the 128 experts"),
        ({"histogram": [1] + [0] * 127}, "fewer experts than one token takes"),
        ({"histogram": [1] * 128, "skew": 1}, "give one of them"),
        ({"engine": "sglang", "triton_version": "../x"}, "triton_version: got"),
    ],
)
def test_bad_input_is_refused_with_its_cause(empty_http, more, words):
    response = empty_http.post("/v1/moe/tables", json=ASKED | {"tokens": [8]} | more)
    assert response.status_code == 422 and words in json.dumps(response.json())


def test_other_backends_refuse_a_routed_problem_and_plain_keys_stay():
    up = launches(QWEN, 8, Routing()).up
    assert Problem.from_dict(json.loads(up.key)) == up
    assert "rout" not in Problem(8, 8, 8, groups=(8,), group_axis="m").key
    for backend in ("triton", "generic"):
        with pytest.raises(InputError, match="routed_top_k"):
            gemmwise.rank(up, "h100", backend=backend)
