import dataclasses

import pytest

import gemmwise
from gemmwise import Conditions, ConflictError, InputError, Problem, Timing, TimingBatch, custom_gpu
from gemmwise.engine.catalog import registry
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine
from gemmwise.formats.timings_file import write_timings
from gemmwise.hardware.custom import as_environment

PROBLEM = Problem(768, 3072, 1024)
HALF = custom_gpu("h100-half", like="h100", sms=66, device_name="NVIDIA H100 Half")


def one_timing(gpu, factor=1.0, **conditions):
    best = gemmwise.rank(PROBLEM, gpu).configs[0]
    timing = Timing(PROBLEM, best.config, best.runtime_s * factor)
    return TimingBatch(Conditions(gemmwise.find_gpu(gpu).name, **conditions), (timing,))


def under(batch, **conditions):
    return TimingBatch(dataclasses.replace(batch.conditions, **conditions), batch.timings)


def test_a_backend_is_defined_once_whatever_its_case(http, client):
    first = http.put("/v1/backends/Mine", json={"base": "Triton", "description": "<b>né</b>"})
    again = http.put("/v1/backends/MINE", json={"base": "triton", "description": "<b>né</b>"})
    assert (first.status_code, again.status_code, first.json()) == (201, 200, again.json())
    [mine] = [backend for backend in client.backends() if backend.custom]
    assert (mine.name, mine.base, mine.description) == ("mine", "triton", "<b>né</b>")
    assert client.backend("miNe") == mine
    with pytest.raises(InputError, match="nearest names are mine"):
        client.rank(PROBLEM, "h100", backend="mien")


@pytest.mark.parametrize(
    ("name", "body", "status", "field"),
    [
        ("Triton", {"base": "triton"}, 409, "name"),
        ("cutlass", {"base": "triton"}, 409, "name"),
        ("a b", {"base": "triton"}, 422, "name"),
        ("x" * 65, {"base": "triton"}, 422, "name"),
        ("mine", {}, 422, "base"),
        ("mine", {"base": "mine"}, 422, "base"),
        ("mine", {"base": "triton", "kernel_version": ""}, 422, "kernel_version"),
    ],
)
def test_a_bad_backend_is_refused(empty_http, name, body, status, field):
    response = empty_http.put(f"/v1/backends/{name}", json=body)
    assert (response.status_code, response.json()["field"]) == (status, field)


def test_timings_fix_the_base_and_a_new_kernel_version_sets_them_aside(client):
    client.put_backend("mine", "inductor")
    client.put_backend("mine", "triton")
    client.commit(one_timing("h100", 0.9, backend="mine"))
    with pytest.raises(ConflictError, match=r"^base: mine has timings"):
        client.put_backend("mine", "inductor")
    for version, is_used in (("2", False), ("1", True)):
        client.put_backend("mine", kernel_version=version)
        best = client.rank(PROBLEM, "h100", backend="mine").configs[0]
        assert (best.basis == "measured") == is_used


def test_definitions_are_limited_in_number(client, monkeypatch):
    monkeypatch.setattr(registry, "MAX_DEFINITIONS", 1)
    for _ in range(2):
        client.put_backend("one")
        client.put_gpu(HALF)
    with pytest.raises(ConflictError, match="1 custom backends"):
        client.put_backend("two")
    with pytest.raises(ConflictError, match="1 custom GPUs"):
        client.put_gpu(custom_gpu("two", like="l4"))


def test_a_custom_backend_on_a_custom_gpu_learns_alone_and_outlives_a_kill(
    start_server, slow_batch, tmp_path
):
    gpu, mine = custom_gpu("twin", like="h100"), {"backend": "mine"}
    server, url = start_server()
    with gemmwise.Client(url) as client:
        client.put_gpu(gpu)
        client.put_backend("mine")
        before = client.rank(PROBLEM, gpu, **mine)
        others = [client.rank(PROBLEM, gpu), client.rank(PROBLEM, "h100", **mine)]
        write_timings(tmp_path / "run", under(slow_batch, gpu="Twin", backend="Mine"))
        assert client.import_file(tmp_path / "run").accepted == len(slow_batch.timings)
        assert client.calibrate("twin", **mine).promoted
        after = client.rank(PROBLEM, gpu, **mine)
    assert (after.gpu, after.backend) == ("TWIN", "mine")
    assert (before.configs[0].basis, after.configs[0].basis) == ("transferred", "calibrated")
    assert after.configs[0].runtime_s > 1.3 * before.configs[0].runtime_s
    server.kill()
    server.wait()

    with gemmwise.Client(start_server()[1]) as client:
        assert client.rank(PROBLEM, gpu, **mine) == after
        assert [client.rank(PROBLEM, gpu), client.rank(PROBLEM, "h100", **mine)] == others
        assert client.rank(PROBLEM, gpu, **mine, revision=before.revision) == before
        assert client.timings(gpu, **mine).total == len(slow_batch.timings)
        assert client.calibrations(gpu, **mine).calibrations[0].revision == after.revision
        planned = {entry.problem for entry in client.discovery_set(gpu, **mine, count=30)}
        assert planned.isdisjoint(timing.problem for timing in slow_batch.timings)


def test_knobs_are_accepted_only_by_a_custom_backend(client):
    client.put_backend("mine")
    [timing] = one_timing("h100").timings
    config = dataclasses.replace(timing.config, knobs={"unroll": 4})
    batch = TimingBatch(Conditions("h100"), (dataclasses.replace(timing, config=config),))
    with pytest.raises(InputError, match="knobs"):
        client.commit(batch)
    client.commit(under(batch, backend="mine"))
    ranking = client.rank(PROBLEM, "h100", backend="mine", candidates=[config, timing.config])
    assert [entry.config for entry in ranking.configs if entry.basis == "measured"] == [config]
    assert client.estimate(PROBLEM, "h100", config, backend="mine").basis == "measured"


def test_another_process_sees_a_definition_at_once(client, database):
    with StoreEngine(database) as other:
        other.catalog.backends.put("theirs", "triton", "1", None)
        assert client.rank(PROBLEM, "h100", backend="theirs").backend == "theirs"
        client.put_gpu(HALF)
        assert InProcess(other).rank(PROBLEM, "h100 half", count=8) == gemmwise.rank(PROBLEM, HALF)


def test_a_definition_from_a_newer_release_is_neither_used_nor_replaced(client, database):
    with StoreEngine(database) as newer:
        for kind, name in (("backend", "next"), ("gpu", "NEXT")):
            with newer.store.definitions.editing(kind) as draft:
                draft.put(name, {"version": 2})
    assert not [each for each in (*client.backends(), *client.gpus()) if each.custom]
    with pytest.raises(ConflictError, match="newer Gemmwise"):
        client.put_backend("next")
    with pytest.raises(ConflictError, match="newer Gemmwise"):
        client.put_gpu(custom_gpu("next", like="l4"))


def test_a_gpu_is_listed_found_and_fixed_by_its_timings(http, client):
    body = {"like": "h100", "sms": 66, "device_name": "NVIDIA H100 Half-Size"}
    puts = [http.put(f"/v1/gpus/{name}", json=body) for name in ("Half_1", "half-1")]
    assert [response.status_code for response in puts] == [201, 200]
    gpu = custom_gpu("half_1", **body)
    assert client.gpus()[-1] == client.gpu("nvidia h100 half-size") == client.put_gpu(gpu) == gpu
    assert client.rank(PROBLEM, "HALF 1") == gemmwise.rank(PROBLEM, gpu)
    client.commit(one_timing(gpu))
    refused = http.put("/v1/gpus/half_1", json=body | {"sms": 64})
    assert (refused.status_code, refused.json()["field"]) == (409, "sms")
    assert http.put("/v1/gpus/h100halfsize", json=body).status_code == 409
    assert http.put("/v1/gpus/quarter", json={"like": "half_1", "l2_mib": 9}).json()["sms"] == 66


@pytest.mark.both_databases
def test_a_definition_without_timings_is_corrected_and_deleted(client):
    client.put_gpu(custom_gpu(HALF.name, like="h100", sms=6))
    assert client.put_gpu(HALF) == client.gpu(HALF.name) == HALF
    assert client.rank(PROBLEM, HALF.name) == gemmwise.rank(PROBLEM, HALF)
    mine = client.put_backend("mine")
    client.commit(one_timing(HALF, backend="mine"))
    for delete, name in ((client.delete_gpu, HALF.name), (client.delete_backend, "mine")):
        with pytest.raises(ConflictError, match="has timings"):
            delete(name)
    for delete, name in ((client.delete_gpu, "h100"), (client.delete_backend, "triton")):
        with pytest.raises(ConflictError, match="is built in"):
            delete(name)

    client.retract(import_id=client.timings(backend="mine").timings[0].import_id)
    assert (client.delete_gpu(HALF.name), client.delete_backend("MINE")) == (HALF, mine)
    assert not any(each.custom for each in (*client.gpus(), *client.backends()))


def test_a_gpu_is_deleted_once_the_timings_of_its_refit_are_retracted(database):
    timings = tuple(
        Timing(entry.problem, entry.config, 1.3 * estimate.metrics.runtime_s)
        for entry in gemmwise.discovery_set(HALF, count=24)
        for estimate in [gemmwise.estimate(entry.problem, HALF, entry.config)]
    )
    with StoreEngine(database) as engine:
        engine.catalog.gpus.put(HALF)
        engine.intake.commit(TimingBatch(Conditions(HALF.name), timings), "test")
        assert engine.calibrating.refit(HALF.name, "triton").result().promoted
        engine.calibrating.retract("admin", source="test")
        engine.calibrating.wait()
        assert engine.catalog.gpus.delete(HALF.name) == HALF
        assert not engine.calibrating.history(None, "triton").calibrations


def test_a_device_name_never_takes_over_a_listed_gpu(client):
    client.put_gpu(custom_gpu("cut", like="h100", sms=100, device_name="NVIDIA H100 80GB HBM3"))
    assert client.gpu("NVIDIA H100 80GB HBM3").name == "H100_SXM"


def file_from(gpu, folder, factor=1.0):
    write_timings(folder / "run", one_timing(gpu, factor, environment=as_environment(gpu)))
    return folder / "run"


def test_importing_a_detected_gpus_file_registers_it_once(client, tmp_path):
    assert client.import_file(file_from(HALF, tmp_path, 1e4)).accepted == 0
    assert client.gpus() == gemmwise.list_gpus()
    assert client.import_file(file_from(HALF, tmp_path)).gpu == HALF.name
    other_node = dataclasses.replace(HALF, memory_gb=79.0)
    assert client.import_file(file_from(other_node, tmp_path), HALF.device_name).accepted == 1
    assert [gpu for gpu in client.gpus() if gpu.custom] == [HALF]
    assert client.rank(PROBLEM, HALF).configs[0].basis == "measured"


def test_a_file_joins_the_gpu_that_was_registered_for_its_device(client, tmp_path):
    client.put_gpu(custom_gpu("ours", like=HALF, device_name=HALF.device_name, fp16_tflops=500))
    assert client.import_file(file_from(HALF, tmp_path)).gpu == "OURS"


def test_a_file_of_another_chip_under_a_taken_name_needs_a_new_name(client, tmp_path):
    client.put_gpu(custom_gpu(HALF.name, like="l4"))
    path = file_from(HALF, tmp_path)
    for named in (None, "h100"):
        with pytest.raises(ConflictError, match="sm_90 with 66 SMs"):
            client.import_file(path, named)
    client.put_gpu(custom_gpu("renamed", like=HALF))
    assert client.import_file(path, "renamed").gpu == "RENAMED"
