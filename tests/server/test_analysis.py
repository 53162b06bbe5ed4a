import json

import pytest

import gemmwise
from gemmwise import Conditions, Problem, Timing, TimingBatch
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine

GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}


@pytest.fixture(scope="module")
def asker(empty_http):
    with gemmwise.Client(str(empty_http.base_url)) as connected:
        yield connected


AUTOTUNED = "Triton autotuning for function f,\nwith key as (8, 16, 32, 'torch.float16'),"


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("sweep", ({"m": 8, "n": 8, "k": 64, "lda": 64}, "h100", {"k": [32, 65]}), {}),
        ("find_paddings", ((512, 4096, 4099), "h100"), {"cache": "warm"}),
        ("read_shapes", (json.dumps(GPT2),), {"tokens": [1, 512], "tensor_parallel": 2}),
        ("read_shapes", ("4,096 \N{MULTIPLICATION SIGN} 4k \N{MULTIPLICATION SIGN} 4k",), {}),
        ("read_shapes", ("G,m,n,k\n6,8,16,32",), {"columns": {"G": "batch"}}),
        ("read_shapes", (AUTOTUNED,), {"key": "m,k,n"}),
        ("accuracy", ("h100",), {"backend": "inductor"}),
        ("list_accuracy", (), {}),
    ],
)
def test_the_client_and_the_package_agree(asker, name, arguments, options):
    ours, theirs = (getattr(each, name)(*arguments, **options) for each in (gemmwise, asker))
    assert ours == theirs


def test_a_point_that_cannot_run_has_only_its_reason(empty_http):
    body = {"problem": {"n": 4096, "k": 4096}, "gpu": "h100", "axes": {"m": [8, 2**30]}}
    runs, too_large = empty_http.post("/v1/sweeps", json=body).json()["points"]
    assert "reason" not in runs and too_large.keys() == {"m", "n", "k", "reason"}


@pytest.mark.parametrize(
    ("body", "query", "status", "field"),
    [
        (json.dumps(GPT2), {}, 422, "tokens"),
        (json.dumps(GPT2), {"tokens": "1,024"}, 422, "tokens"),
        (json.dumps(GPT2), {"tokens": "1", "tensor_parallel": 5}, 422, "tensor_parallel"),
        ("8x8x8", {"precision": "bf17"}, 422, "precision"),
        ("8x0x8", {}, 422, "n"),
        ("8x8x8\n8x8", {}, 422, "shapes, line 2"),
        ("", {}, 422, "shapes"),
    ],
)
def test_bad_shapes_are_refused_by_their_place(empty_http, body, query, status, field):
    response = empty_http.post("/v1/shapes", params=query, content=body)
    assert (response.status_code, response.json()["field"]) == (status, field)


def test_the_example_of_shapes_is_read(empty_http):
    operation = empty_http.get("/openapi.json").json()["paths"]["/v1/shapes"]["post"]
    example = operation["requestBody"]["content"]["application/octet-stream"]["example"]
    [entry] = empty_http.post("/v1/shapes", content=example).json()["entries"]
    assert (entry["name"], entry["repeat"]) == ("qkv", 32)


def test_timings_and_bars_reach_sweeps_and_energy(client):
    timed, barred = Problem(512, 2048, 2048), Problem(1024, 2048, 2048)
    question = timed, "h100", {"m": [512, 1024]}
    before = client.sweep(*question)
    best, *_, outsider = client.rank(timed, "h100", count=None).configs
    wrong = before.configs[before.points[1].config]
    timings = (
        *[Timing(timed, outsider.config, 0.8 * best.runtime_s)] * 2,
        Timing(Problem(2048, 2048, 2048), wrong, failure="wrong result"),
    )
    client.commit(TimingBatch(Conditions("h100"), timings))

    after = client.sweep(*question)
    assert after.configs == (outsider.config, client.rank(barred, "h100").configs[0].config)
    assert wrong not in after.configs
    estimate = client.estimate(timed, "h100", outsider.config)
    assert (after.points[0].basis, after.points[0].waves) == ("measured", estimate.waves)
    assert client.sweep(*question, revision=before.revision) == before
    workload, joules = client.rank_workload([(timed, 3)], "h100"), estimate.metrics.energy_joules
    assert workload.entries[0].energy_joules == joules
    assert workload.totals.energy_joules == pytest.approx(3 * joules)


def test_accuracy_follows_the_served_revision(database):
    problems = [Problem(100 * step + 1, 1232, 1776) for step in range(1, 13)]
    timings = tuple(
        Timing(problem, entry.config, 2 * entry.runtime_s)
        for problem in problems
        for entry in gemmwise.rank(problem, "a100", count=4).configs
    )
    with StoreEngine(database) as engine:
        engine.intake.commit(TimingBatch(Conditions("a100"), timings), "test")
        report = engine.calibrating.refit("a100", "triton").result()
    with StoreEngine(database) as engine:
        audit = InProcess(engine)
        fit = audit.accuracy("a100")
        assert (fit.origin, fit.basis, fit.revision) == ("refit", "calibrated", report.revision)
        listed = [*fit.fitted, *(each.problem for each in fit.held_out)]
        assert sorted(listed, key=lambda problem: problem.m) == problems
        assert 0 < fit.runtime_error < 0.1
        assert [e.gpu for e in audit.list_accuracy().gpus if e.origin == "refit"] == [fit.gpu]
        engine.calibrating.roll_back("a100", "triton", None)
        assert audit.accuracy("a100") == gemmwise.accuracy("a100")


def test_the_workload_command_reads_a_model(run_gemmwise, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GPT2))
    options = ["--tokens", "1,512", "--tensor-parallel", 2, "--gpu", "h100", "--json"]
    result = run_gemmwise("workload", "config.json:2", *options)
    assert [each["repeat"] for each in json.loads(result.stdout)["entries"]] == [*[24] * 4, 2] * 2
    assert "padded from 50,257 to 50,432" in result.stderr
