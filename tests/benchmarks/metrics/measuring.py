"""Filling a recording on this machine's GPU, case by case."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.errors import ConflictError, GemmwiseError
from tests.benchmarks.metrics.cases import choose_cases
from tests.benchmarks.metrics.checks import COUNTERS
from tests.benchmarks.metrics.metering.counters import Profiler
from tests.benchmarks.metrics.metering.process import Outcome, Pair, each_outcome
from tests.benchmarks.metrics.recording import Recording, read_recording, write_recording

_MAX_FAILURES_IN_A_ROW = 3
"""Each costs a new process, and so many have a common cause."""


def record(path: Path, parts: Sequence[str], limit: int | None = None) -> list[str]:
    """Measure what the file lacks among its first `limit` cases, and return what went wrong."""
    from gemmwise_kernels.triton.device_info import cuda_device, environment, gpu_of
    from tests.benchmarks.metrics.metering.prepare import compile_cases

    device = cuda_device()
    recording = open_recording(path, gpu_of(device), environment(device))
    compile_cases([(case.problem, case.config) for case in recording.cases[:limit]], device)
    return [fault for part in parts for fault in fill(path, recording, part, limit)]


def open_recording(path: Path, gpu: Gpu, environment: dict[str, str]) -> Recording:
    version = find_backend("triton").kernel_version
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_recording(path, Recording(gpu.name, version, environment, choose_cases(gpu)))
    recording = read_recording(path)
    if (recording.gpu, recording.kernel_version) != (gpu.name, version):
        raise ConflictError(
            str(path),
            f"is of {recording.gpu} with kernels of version {recording.kernel_version}, but this "
            f"is {gpu.name} with {version}; record to a new file",
        )
    return recording


def fill(path: Path, recording: Recording, part: str, limit: int | None = None) -> list[str]:
    """Measure `counters` or `energy` where it is missing, saving after each case."""
    cases = sorted(recording.cases[:limit], key=lambda case: part in case.failures)
    missing = {(c.problem, c.config): c for c in cases if getattr(c, part) is None}
    if not missing:
        return []
    start, faults, in_a_row = time.perf_counter(), [], 0
    try:
        for number, outcome in enumerate(_measure(recording, part, list(missing)), start=1):
            case = missing[outcome.case]
            setattr(case, part, outcome.result)
            case.failures.pop(part, None)
            if outcome.failure:
                case.failures[part] = outcome.failure
                faults.append(f"{part}: {case.problem}: {case.config}: {outcome.failure}")
            write_recording(path, recording)
            if number % 10 == 0 or number == len(missing):
                elapsed = time.perf_counter() - start
                print(f"{part}: {number} of {len(missing)} in {elapsed:.0f} s", file=sys.stderr)
            in_a_row = in_a_row + 1 if outcome.failure else 0
            if in_a_row == _MAX_FAILURES_IN_A_ROW:
                raise GemmwiseError(f"stopped after {in_a_row} failures in a row")
    except GemmwiseError as error:
        faults.append(f"{part}: {error}")
    return faults


def _measure(recording: Recording, part: str, cases: Sequence[Pair]) -> Iterator[Outcome]:
    if part == "energy":
        return each_outcome(part, cases)
    profiler = Profiler(COUNTERS)
    recording.environment["ncu"] = profiler.version
    if unknown := [name for name in COUNTERS if name not in profiler.counters]:
        print(f"This GPU has no {', '.join(unknown)}.", file=sys.stderr)
    return profiler.measure(cases)
