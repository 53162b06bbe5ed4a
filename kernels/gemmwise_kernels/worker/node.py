"""A machine's workers: a supervising thread and a child process for each GPU."""

import contextlib
import functools
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from gemmwise.client.leases import LeaseClient
from gemmwise.types.backends import BUILT_IN_BACKENDS
from gemmwise.types.errors import GemmwiseError, InputError
from gemmwise_kernels.triton.releases import installed_triton, release_of
from gemmwise_kernels.worker.isolation import ChildProcess, IsolatedExecutor
from gemmwise_kernels.worker.protocol import Open
from gemmwise_kernels.worker.spool import Spool, default_root
from gemmwise_kernels.worker.supervisor import Supervisor
from gemmwise_kernels.worker.waiting import Halt, Pace

# Each takes a few hundred megabytes, and a container sees all of its host's cores.
_MOST_COMPILERS = 32
_SIGNAL_DELAY_S = 0.2
_COUNT_DEVICES = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""

log = logging.getLogger("gemmwise.worker")


def run_node(
    url: str | None,
    name: str | None,
    devices: Sequence[int],
    backend: str,
    spool_root: Path | None,
    pace: Pace,
) -> None:
    """Returns once every GPU's worker has ended, and raises if one of them failed."""
    # The first is for a signal that comes before there are workers.
    halts = [Halt()]

    def stop(*_: object) -> None:
        for halt in halts:
            halt.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    with contextlib.closing(LeaseClient(url)) as client:
        spool = Spool(spool_root or default_root(), client.url)
        workers = plan_workers(name, devices, backend, os.environ)
        halts += [Halt() for _ in workers]
        if halts[0].is_set:
            return
        cores = len(os.sched_getaffinity(0))
        opening = Open(backend, min(max(cores // len(workers), 1), _MOST_COMPILERS))

        def work(worker: str, halt: Halt) -> None:
            environment = {"CUDA_VISIBLE_DEVICES": workers[worker], "GEMMWISE_TOKEN": ""}
            executor = IsolatedExecutor(functools.partial(ChildProcess, environment, halt), opening)
            try:
                Supervisor(worker, client, executor, spool, halt, pace).run()
            except Exception as error:
                if len(workers) > 1:  # The others may go on for days.
                    log.error("%s has stopped: %s", worker, error)
                raise

        with ThreadPoolExecutor(len(workers)) as threads:
            runs = [threads.submit(work, *each) for each in zip(workers, halts[1:], strict=True)]
            # A signal may go to any thread, but only this one runs the handler.
            while wait(runs, _SIGNAL_DELAY_S).not_done:
                pass
        for run in runs:
            run.result()


def plan_workers(
    name: str | None, devices: Sequence[int], backend: str, environment: Mapping[str, str]
) -> dict[str, str]:
    """Each worker's name, and its child's CUDA_VISIBLE_DEVICES."""
    # As Triton reads it.
    if environment.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y"):
        if not BUILT_IN_BACKENDS[backend].interpreter:
            raise InputError("--backend", f"{backend} needs a GPU; unset TRITON_INTERPRET")
        if installed_triton() == (3, 6) and release_of(np.__version__) >= (2, 4):
            raise GemmwiseError(
                "Triton 3.6's interpreter fails on NumPy 2.4; pip install 'numpy<2.4'"
            )
        chosen = {f"cpu{index}": "" for index in devices or [0]}
    else:
        visible = _visible_devices(environment)
        for index in devices:
            if index >= len(visible):
                raise InputError("--device", f"got {index}; give 0 to {len(visible) - 1}")
        ids = [visible[index] for index in devices] or visible
        chosen = {f"gpu{each}": each for each in ids}
    if name and len(chosen) == 1:
        return {name: chosen.popitem()[1]}
    stem = name or socket.gethostname() + ("" if backend == "triton" else f"-{backend}")
    return {f"{stem}-{label}": device for label, device in chosen.items()}


def _visible_devices(environment: Mapping[str, str]) -> list[str]:
    count = count_devices()
    if not count:
        raise GemmwiseError(
            "no CUDA GPU is visible; run this on a GPU node, or try it with TRITON_INTERPRET=1"
        )
    if listed := environment.get("CUDA_VISIBLE_DEVICES"):
        return [each.strip() for each in listed.split(",")][:count]
    return [str(index) for index in range(count)]


def count_devices() -> int:
    """Asked of another process, so that this one never loads the driver."""
    command = [sys.executable, "-I", "-c", _COUNT_DEVICES]
    answer = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    return int(answer.stdout or 0)
