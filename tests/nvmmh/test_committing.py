import math
import socket

import pytest

import gemmwise
from gemmwise import InputError, model, nvmmh
from gemmwise.nvmmh import NvMatmulHeuristicsInterface as Interface

TARGET = nvmmh.NvMatmulHeuristicsTarget.CUTLASS3
TN = nvmmh.NvMatmulHeuristicsMatmulLayout.TN_ROW_MAJOR
KERNEL = "nvmmhKernelConfiguration"
PROBLEM = Interface.nvmmhMatmulProblem(96, 1024, 1024, 1, TN)


def h100(**arguments):
    return Interface(TARGET, "HSH", gpu="h100", **arguments)


def times(heuristics, count=10_000):
    return {entry["kernel"]: entry["runtime"] for entry in heuristics.get(PROBLEM, count)}


def test_a_timing_takes_the_place_of_its_estimate_in_this_interface_alone():
    heuristics = h100()
    first, *_, last = heuristics.get(PROBLEM, 10)
    # Without its origin, and so as any of the kernels that share it.
    first[KERNEL] = type(first[KERNEL]).from_buffer_copy(first[KERNEL])
    first["runtime"], last["runtime"] = 3 * first["runtime"], 0.8 * first["runtime"]
    heuristics.commitDiscoverySet([first, last], TN)

    assert times(heuristics, 1) == {last["kernel"]: last["runtime"]}
    assert first["kernel"] not in times(heuristics, 10)
    assert times(heuristics)[first["kernel"]] == first["runtime"]
    assert heuristics.estimateSiliconMetric(PROBLEM, first[KERNEL], 0) == first["runtime"]
    assert list(times(h100(), 1)) == [first["kernel"]]


def test_an_entry_keeps_its_precision_and_can_tune_the_model():
    heuristics = nvmmh.NvMatmulHeuristicsInterfaceEx(TARGET, flags=16, gpu="h100")
    usual, (best, second) = times(heuristics, 2), heuristics.get(PROBLEM, 2, "TST")
    heuristics.commitDiscoverySet([best | {"runtime": 2 * best["runtime"]}], TN)
    assert times(heuristics, 2) == usual
    assert heuristics.get(PROBLEM, 2, "TST")[1]["runtime"] == pytest.approx(
        2 * second["runtime"], rel=0.01
    )


@pytest.mark.parametrize("target", list(nvmmh.NvMatmulHeuristicsTarget)[2:4])
def test_a_discovery_set_has_distinct_entries_on_many_shapes(target):
    entries = Interface(target, "TST", gpu="a100").getDiscoverySet(TN)
    assert len({(entry["problem"], entry["kernel"]) for entry in entries}) == len(entries) == 300
    assert len({entry["problem"] for entry in entries}) >= 60
    assert {entry["runtime"] for entry in entries} == {0}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"runtime": 9.0}, r"dicts\[3\]: 9 s is implausible"),
        ({"runtime": 1e-9}, r"dicts\[3\]: 1e-09 s is implausible"),
        ({"runtime": math.nan}, r"dicts\[3\].runtime: got nan"),
        ({"runtime": "1e-5"}, r"dicts\[3\].runtime: got '1e-5'"),
        ({KERNEL: None}, r"dicts\[3\].nvmmhKernelConfiguration: got None"),
        ({"nvmmhMatmulProblem": Interface.nvmmhMatmulProblem(8, 8, 8)}, "is NN_ROW, not TN_ROW"),
    ],
)
def test_one_bad_entry_stops_the_whole_commit(change, message):
    heuristics = h100()
    before, (best, other) = times(heuristics, 2), heuristics.get(PROBLEM, 2)
    skipped = [other | {"runtime": 0.0}, other | {"runtime": math.inf}]
    entries = [best | {"runtime": 2 * best["runtime"]}, *skipped, other | change]
    with pytest.raises(InputError, match=message):
        heuristics.commitDiscoverySet(entries, TN)
    assert times(heuristics, 2) == before


@pytest.mark.parametrize("dicts", [None, {"runtime": 1}, [{"runtime": 1}], [{}] * 10_001])
def test_what_is_no_list_of_entries_is_refused(dicts):
    with pytest.raises(InputError, match=r"^dicts"):
        h100().commitDiscoverySet(dicts, TN)


def test_a_refit_that_loses_is_reported_and_not_used(monkeypatch, caplog):
    def lose(gpu, backend, *_):
        return model.Refit(None, False, "worse on 3 held-out problems", {"loss": 1.0})

    monkeypatch.setattr(model, "refit", lose)
    heuristics = h100()
    before = times(heuristics, 3)
    heuristics.commitDiscoverySet(heuristics.get(PROBLEM, 1), TN)
    assert times(heuristics, 3) == pytest.approx(before)
    assert "not used (worse on 3 held-out problems)" in caplog.text


def test_a_server_answers_as_this_process_does_and_keeps_a_commit(url, client, monkeypatch):
    monkeypatch.setenv("GEMMWISE_URL", url)
    heuristics, before = h100(), times(h100(url=""), 5)
    assert times(heuristics, 5) == pytest.approx(before)

    backend = heuristics.createBackend(TARGET)
    heuristics.setBackendCallbackProperty(backend, 0, lambda c, _: c.contents.cta[1] == 96)
    assert [e["kernel"].cta_tile_n for e in heuristics.getEx(PROBLEM, 3, backend)] == [96] * 3
    heuristics.setBackendCallbackProperty(backend, 2, lambda *_: 1)
    with pytest.raises(InputError, match="a server cannot call"):
        heuristics.getEx(PROBLEM, 3, backend)

    entries = heuristics.getDiscoverySet(TN)
    for entry in entries:
        structs = entry["nvmmhMatmulProblem"], entry[KERNEL]
        entry["runtime"] = 2 * heuristics.estimateSiliconMetric(*structs, 0)
    with pytest.raises(InputError, match="gpu: no GPU is named"):
        Interface(TARGET, "HSH").commitDiscoverySet(entries, TN)
    with pytest.raises(InputError, match=rf"dicts\[{len(entries)}\]: 900 s is implausible"):
        heuristics.commitDiscoverySet([*entries, entry | {"runtime": 900}], TN)
    heuristics.commitDiscoverySet(entries, TN)
    heuristics.resetLibraryState()

    assert client.timings("h100", backend="cutlass3").total == len(entries)
    assert min(times(h100(), 1).values()) == pytest.approx(2 * min(before.values()), rel=0.1)
    assert h100().estimateSiliconMetric(*structs, 0) == entry["runtime"]


def test_a_server_that_is_down_is_an_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(gemmwise.UnavailableError, match="gemmwise serve"):
            times(h100(url=f"http://127.0.0.1:{unheard.getsockname()[1]}"))
