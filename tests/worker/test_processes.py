"""The command's processes and signals, and the compile pool's, with no torch in any of them."""

import json
import signal
import socket
from pathlib import Path

import pytest

from gemmwise import GemmwiseError, InputError, Problem
from gemmwise.hardware.detection import INTERPRETER, interpreter_gpu
from gemmwise_kernels.processes.compile_pool import CannotCompileError
from gemmwise_kernels.worker import node


@pytest.fixture
def stuck_worker(client, url, start_worker, descendants, until, tmp_path):
    """It holds a lease, and has a child, a compiler and an assembler."""
    client.put_gpu(interpreter_gpu())
    client.validate([Problem(64, 64, 64)], INTERPRETER, count=2)
    stuck = tmp_path / "stuck"
    options = "--log-format", "json"
    environment = {"TRITON_INTERPRET": "1", "STUCK_FILE": str(stuck)}
    worker = start_worker("stuck_child", url, *options, log=tmp_path / "log", **environment)
    until(stuck.exists)
    assert len(descendants()) == 4
    assert [(queue.queued, queue.leased) for queue in client.fleet().queues] == [(0, 2)]
    return worker


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_hands_the_lease_back(stuck_worker, client, descendants, until, tmp_path, number):
    libraries = Path(f"/proc/{stuck_worker.pid}/maps").read_text()
    assert not [name for name in ("libtorch", "libtriton", "libcuda") if name in libraries]
    stuck_worker.send_signal(number)
    assert stuck_worker.wait() == 0
    fleet = client.fleet()
    assert [(queue.queued, queue.leased) for queue in fleet.queues] == [(2, 0)]
    assert not fleet.incidents
    until(lambda: not descendants(), seconds=60)
    assert "stopping" in json.loads((tmp_path / "log").read_text().splitlines()[-1])["message"]


def test_kill_9_leaves_no_orphans(stuck_worker, descendants, until):
    stuck_worker.kill()
    until(lambda: not descendants(), seconds=60)


def test_each_device_gets_a_worker_and_all_exit_when_idle(client, url, start_worker):
    options = "--name", "node", "--device", "0", "--device", "3", "--exit-when-idle", "0"
    assert start_worker("stuck_child", url, *options, TRITON_INTERPRET="1").wait() == 0
    assert {worker.name for worker in client.fleet().workers} == {"node-cpu0", "node-cpu3"}


def test_a_worker_says_when_there_is_no_gpu(run_gemmwise, tmp_path):
    result = run_gemmwise(
        "worker", "--spool", tmp_path, CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="0"
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "no CUDA GPU" in result.stderr


def test_devices_count_among_the_visible_ones(monkeypatch):
    monkeypatch.setattr(node, "count_devices", lambda: 2)
    host, listed = socket.gethostname(), {"CUDA_VISIBLE_DEVICES": "5, 7"}
    assert node.plan_workers("n", [], "triton", {}) == {"n-gpu0": "0", "n-gpu1": "1"}
    assert node.plan_workers("n", [1], "triton", listed) == {"n": "7"}
    assert node.plan_workers(None, [0, 0], "inductor", listed) == {f"{host}-inductor-gpu5": "5"}
    with pytest.raises(InputError, match="give 0 to 1"):
        node.plan_workers(None, [2], "triton", listed)
    with pytest.raises(GemmwiseError, match="needs a GPU"):
        node.plan_workers(None, [], "inductor", {"TRITON_INTERPRET": "1"})
    monkeypatch.setattr(node.np, "__version__", "2.4.1")
    monkeypatch.setattr(node, "installed_triton", lambda: (3, 7))
    assert node.plan_workers("n", [], "triton", {"TRITON_INTERPRET": "1"}) == {"n": ""}
    monkeypatch.setattr(node, "installed_triton", lambda: (3, 6))
    with pytest.raises(GemmwiseError, match=r"numpy<2\.4"):
        node.plan_workers(None, [], "triton", {"TRITON_INTERPRET": "1"})


def test_the_pool_outlasts_its_compilers(toy_pool, tmp_path):
    with toy_pool(1, 600) as pool:
        cases = [("die",), ("work",), ("die once", str(tmp_path / "died")), ("raise",)]
        pool.submit(cases)
        assert [pool.result(case) for case in cases] == [
            "compile error: the compiler crashed",
            "built",
            "built",
            "compile error: ValueError: no such tile",
        ]
        with pytest.raises(CannotCompileError, match="No space left"):
            pool.result(("fill the disk",))


def test_a_compiler_that_hangs_is_killed_with_its_assembler(
    toy_pool, descendants, until, monkeypatch, tmp_path
):
    monkeypatch.setenv(*descendants.environment.popitem())
    with toy_pool(1, 0.5) as pool:
        case = "hang in the assembler", str(tmp_path / "stuck")
        assert pool.result(case) == "compile error: took over 0.5 s"
        until(lambda: not descendants(), seconds=60)
        pool._limit_s = 600
        assert pool.result(("work",)) == "built"
