import io
import os
import socket

import numpy as np
import pytest

import gemmwise
from gemmwise import Conditions, Problem, Timing, TimingBatch

PROBLEM = Problem(512, 1024, 2048, precision="fp16", bias=True)


def test_a_server_with_no_timings_answers_as_the_package_does(client):
    ranking = gemmwise.rank(PROBLEM, "h100", count=None)
    best = ranking.configs[0].config
    assert client.rank(PROBLEM, gemmwise.find_gpu("h100"), count=None) == ranking
    assert client.estimate(PROBLEM, "h100", best) == gemmwise.estimate(PROBLEM, "h100", best)
    assert client.discovery_set("h100", count=30) == gemmwise.discovery_set("h100", count=30)
    assert client.gpus() == gemmwise.list_gpus()


def test_candidates_keep_their_places_around_a_malformed_one(client):
    first, second = (entry.config for entry in gemmwise.rank(PROBLEM, "h100", count=2).configs)
    candidates = [{"tile_m": 0}, second.to_dict(), first.to_dict() | {"stages": 50}, first]
    ranking = client.rank(PROBLEM, "h100", candidates=candidates)
    assert ranking == gemmwise.rank(PROBLEM, "h100", candidates=candidates)
    assert [(entry.index, entry.config) for entry in ranking.configs] == [(3, first), (1, second)]
    assert [rejection.index for rejection in ranking.rejected] == [0, 2]


def test_refusals_are_the_same_errors_as_in_process(client):
    errors = []
    for source in (client, gemmwise):
        with pytest.raises(gemmwise.InputError) as caught:
            source.rank({"m": 64, "n": 64, "k": 64, "precision": "fp8"}, "a100")
        errors.append((caught.value.field, caught.value.reason))
    assert errors[0] == errors[1]


def test_committed_timings_come_back_whole(client):
    best = gemmwise.rank(PROBLEM, "h100").configs[0]
    timings = (
        Timing(PROBLEM, None, best.runtime_s),
        Timing(PROBLEM, best.config, failure="né <b>"),
    )
    batch = TimingBatch(Conditions("h100", environment={"driver": "580"}), timings)
    assert client.commit(batch, idempotency_key="run-1") == 2
    stored = client.timings("h100", m=512).timings
    assert tuple(Timing(t.problem, t.config, t.runtime_s, t.failure) for t in stored) == timings
    assert stored[0].environment == {"driver": "580"}
    with pytest.raises(gemmwise.ConflictError):
        client.commit(TimingBatch(batch.conditions, timings[:1]), idempotency_key="run-1")


@pytest.mark.parametrize("key", ["run-1\n", " run-1", "\N{EURO SIGN}", 7])
def test_a_key_that_no_header_can_carry_is_bad_input(client, key):
    with pytest.raises(gemmwise.InputError, match=r"^idempotency_key: "):
        client.commit(TimingBatch(Conditions("h100"), ()), idempotency_key=key)


def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with (
            gemmwise.Client(f"http://me:secret@{address}") as client,
            pytest.raises(gemmwise.UnavailableError, match=f"from http://{address}"),
        ):
            client.gpus()


def test_a_callers_stream_is_left_open_and_may_be_a_pipe(client):
    shapes = gemmwise.read_shapes("64x64x64\n").entries
    for read in (
        lambda stream: gemmwise.read_shapes(stream).entries,
        lambda stream: client.read_shapes(stream).entries,
        lambda stream: client.import_file(stream, precision="bf16", layout="TN").shapes,
    ):
        reading, writing = os.pipe()
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(b"64x64x64\n")
        with os.fdopen(reading, "rb") as pipe, io.BytesIO(b"64x64x64\n") as held:
            assert read(pipe) == read(held) == shapes
            assert not (pipe.closed or held.closed)


def test_generators_and_numpy_values_are_taken_and_arguments_stay_as_they_were(client):
    def ask(api):
        sizes, open_problem = np.array([16, 64, 256]), {"n": np.int64(512), "k": 256}
        constraints = {"stages": [np.int64(3), 4]}
        ranking = api.rank(tuple(sizes), "h100", count=np.int64(3), constraints=constraints)
        answers = (
            ranking,
            api.rank(tuple(sizes), "h100", candidates=(each.config for each in ranking.configs)),
            api.rank(tuple(sizes), "h100", flags=iter(["reduce_output_space"])),
            api.rank_workload((((m, 64, 64), m) for m in sizes), "h100", count=1),
            api.cover_range(open_problem, "h100", m_values=list(sizes)),
            api.sweep((64, 64, 64), "h100", {"m": list(sizes)}),
        )
        assert (open_problem, constraints) == ({"n": 512, "k": 256}, {"stages": [3, 4]})
        return answers

    assert ask(client) == ask(gemmwise)
