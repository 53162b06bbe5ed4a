"""Options on a server: with stored timings, in custom backends, and as the manual shows them."""

import dataclasses
import json
import shlex

import pytest
from typer.testing import CliRunner

import gemmwise
from gemmwise import Conditions, InputError, Problem, Timing, TimingBatch
from gemmwise.backends.constrained import budget
from gemmwise.cli import app

PROBLEM = Problem(2048, 2048, 2048)
COMMANDS = [
    "rank 64x1024x16384 --gpu h100 --property split_k_kind=none --constraint stages=..4 "
    "--flag reduce_output_space",
    "estimate 4096x4096x4096 --gpu h100 --property epilogue_registers=64 "
    "--constraint max_concurrent_ctas=1",
    "workload 16x6144x4096:32 16x4096x14336:32 --gpu h100 --constraint tile_n=64,128 --flag 2",
    "backends add narrow --base triton --constraint tile_n=..128 "
    "--constraint 'shared_memory=stages * 32768'",
]


def commit(client, *timings, backend="triton"):
    client.commit(TimingBatch(Conditions("H100_SXM", backend=backend), timings))


def configs(ranking):
    return [entry.config for entry in ranking.configs]


def test_a_server_answers_as_the_package_does(client, http):
    options = {"properties": {"smem_epilogue": True}, "constraints": {"stages": {"max": 3}}}
    ranking = gemmwise.rank(PROBLEM, "h100", flags=2, **options)
    best = ranking.configs[0].config
    for ask in (
        lambda to: to.rank(PROBLEM, "h100", flags=2, **options),
        lambda to: to.rank(
            PROBLEM, "h100", candidates=[best, dataclasses.replace(best, stages=4)], **options
        ),
        lambda to: to.estimate(PROBLEM, "h100", best, **options),
        lambda to: to.rank_workload([PROBLEM], "h100", flags=2, **options),
    ):
        assert ask(client) == ask(gemmwise)

    question = {"problem": PROBLEM.to_dict(), "gpu": "h100"}
    for route, fields, field in (
        (
            "configs",
            {"properties": {"SUPPORTS_CLUSTER_CONFIG": 1}},
            "properties.supports_cluster_config",
        ),
        ("configs", {"callbacks": {"is_valid": "print"}}, "body"),
        ("configs", {"constraints": {"shared_memory": "print(1)"}}, "constraints.shared_memory"),
        ("estimate", {"config": best.to_dict(), "flags": 8}, "body"),
        ("estimate", {"config": best.to_dict(), "constraints": {"warps": 1}}, "config"),
    ):
        answer = http.post(f"/v1/{route}", json=question | fields)
        assert (answer.status_code, answer.json()["field"]) == (422, field)


def test_stored_timings_respect_the_options(client):
    best = client.rank(PROBLEM, "h100").configs[0]
    commit(client, Timing(PROBLEM, best.config, 0.9 * best.runtime_s))

    def bases(**options):
        ranking = client.rank(PROBLEM, "h100", count=None, **options)
        return {entry.config: entry.basis for entry in ranking.configs}

    assert bases(constraints={"tile_m": best.config.tile_m})[best.config] == "measured"
    assert best.config not in bases(constraints={"tile_m": 16})
    spilling = {"properties": {"epilogue_registers": 255}}
    assert bases(**spilling)[best.config] != "measured"
    assert client.estimate(PROBLEM, "h100", best.config, **spilling).basis != "measured"
    with pytest.raises(InputError, match=r"constraints\.stages: removes the last"):
        bases(constraints={"stages": 99})

    # No usual proposal has this swizzle, but it runs the same code as the wrong one.
    odd = {"constraints": {"swizzle": 3}}
    wrong = client.rank(PROBLEM, "h100", **odd).configs[0].config
    other = Problem(1024, 1024, 1024)
    commit(client, Timing(other, dataclasses.replace(wrong, swizzle=8), failure="wrong result"))
    assert wrong not in bases(**odd)


def test_the_model_can_be_tuned_to_a_problems_timings(client):
    before = client.rank(PROBLEM, "h100", count=3)
    assert client.rank(PROBLEM, "h100", count=3, flags=16) == before
    timed, other = before.configs[:2]
    commit(client, Timing(PROBLEM, timed.config, 2 * timed.runtime_s))
    usual, tuned = (
        client.rank(PROBLEM, "h100", candidates=[other.config], flags=flags).configs[0].runtime_s
        for flags in (None, 16)
    )
    assert (usual, tuned) == pytest.approx((other.runtime_s, 2 * other.runtime_s), rel=1e-4)
    assert client.rank(PROBLEM, "h100", count=3, flags=16, revision=before.revision) == before


def test_saved_options_apply_to_every_question(client, http):
    saved = {"constraints": {"tile_n": {"max": 64}}, "properties": {"SPLIT_K_KIND": 0}, "flags": 2}
    info = client.put_backend("mine", **saved)
    assert info.properties == client.backend("triton").properties | {"split_k_kind": "none"}
    assert (info.flags, info.constraints) == (("reduce_output_space",), saved["constraints"])

    mine = {"gpu": "h100", "backend": "mine"}
    got = http.get("/v1/configs", params=mine | {"m": 64, "n": 2048, "k": 16384}).json()["configs"]
    found = [gemmwise.Config.from_dict(entry["config"]) for entry in got]
    found += [entry.config for entry in client.discovery_set(**mine, count=4)]
    found += [
        each.config for each in client.cover_range(PROBLEM, **mine, m_values=[8, 999]).configs
    ]
    found += client.sweep(PROBLEM, **mine, axes={"m": [8]}).configs
    assert all(config.tile_n <= 64 and config.split_k == 1 for config in found)

    request = {"properties": {"split_k_kind": 2}, "constraints": {"tile_n": {"min": 64}}}
    both = configs(client.rank((64, 256, 65536), **mine, **request))
    assert all(config.tile_n == 64 and config.split_k > 1 for config in both)
    reduced, whole = (client.rank(PROBLEM, **mine, count=None, flags=f) for f in (None, 8))
    assert len(reduced.configs) < len(whole.configs)

    with pytest.raises(InputError, match="has no clusters"):
        client.put_backend("mine", properties={"supports_cluster_config": True})
    assert client.backend("mine") == info


def test_a_search_of_many_problems_under_options_has_a_budget(client, http, monkeypatch):
    client.put_backend("mine", constraints={"tile_n": 64})
    monkeypatch.setattr(budget, "MAX_SEARCH_S", 0)
    mine, problem = {"gpu": "h100", "backend": "mine"}, PROBLEM.to_dict()
    for ask, field in (
        (lambda **to: client.rank_workload([PROBLEM], **to), "problems"),
        (lambda **to: client.cover_range(PROBLEM, **to, m_values=[8, 999]), "max_priced"),
        (lambda **to: client.sweep(PROBLEM, **to, axes={"m": [8]}), "axes"),
        (lambda **to: client.find_paddings(PROBLEM, **to), "problem"),
        (lambda **to: client.discovery_set(**to, count=1), "count"),
    ):
        with pytest.raises(gemmwise.TooLargeError, match=f"^{field}: takes over 0 s"):
            ask(**mine)
        assert ask(gpu="h100")
    job = mine | {"kind": "validate", "problems": [problem]}
    assert http.post("/v1/jobs", json=job).status_code == 413
    assert client.rank(PROBLEM, **mine).configs


def test_a_discovery_set_names_the_saved_option_that_leaves_nothing(client):
    client.put_backend("mine", constraints={"tile_m": 7})
    with pytest.raises(InputError, match=r"constraints\.tile_m: removes the last"):
        client.discovery_set("h100", backend="mine", count=20)


def test_a_pinned_answer_outlives_a_change_of_options(client):
    answers = []
    for constraints in (None, {"tile_m": 64}, {"tile_m": 64}, {"tile_m": 32}):
        client.put_backend("mine", constraints=constraints)
        answers.append(client.rank(PROBLEM, "h100", backend="mine"))
    assert len({answer.revision for answer in answers}) == len(set(answers)) == 3
    for answer in answers:
        assert client.rank(PROBLEM, "h100", backend="mine", revision=answer.revision) == answer
    with pytest.raises(InputError, match="is no revision"):
        client.rank(PROBLEM, "h100", backend="mine", revision=f"{answers[0].revision}.3")


def test_a_backend_without_fast_accumulation_keeps_its_timings_under_that_problem(client):
    client.put_backend("exact", properties={"disable_fast_acc_for_fp8": True})
    fast = dataclasses.replace(PROBLEM, precision="fp8")
    ranking = client.rank(fast, "h100", backend="exact")
    best = ranking.configs[0]
    with pytest.raises(InputError, match="fast_accum"):
        commit(client, Timing(fast, best.config, best.runtime_s), backend="exact")
    commit(client, Timing(ranking.problem, best.config, 0.9 * best.runtime_s), backend="exact")
    assert client.rank(fast, "h100", backend="exact").configs[0].basis == "measured"
    [entry] = client.discovery_set("h100", backend="exact", precision="fp8", count=1)
    assert not entry.problem.fast_accum


def test_the_commands_take_options(url, client, monkeypatch):
    monkeypatch.setenv("GEMMWISE_URL", url)
    outputs = []
    for line in COMMANDS:
        result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
        outputs.append(json.loads(result.stdout))
    ranking, estimate, workload, backend = outputs
    assert all(
        c["config"]["stages"] <= 4 and "split_k" not in c["config"] for c in ranking["configs"]
    )
    assert estimate["ctas_per_sm"] == 1
    assert workload["entries"][0]["ranking"]["configs"][0]["config"]["tile_n"] in (64, 128)
    assert backend["constraints"] == {"tile_n": {"max": 128}, "shared_memory": "stages * 32768"}
