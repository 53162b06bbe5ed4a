"""The process that runs cases on the GPU: `python -m ... counters|energy CASES.json`."""

import faulthandler
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.triton.device_info import cuda_device
from tests.benchmarks.metrics.metering.process import MARK
from tests.benchmarks.metrics.metering.workload import Workload

_PATIENCE_S = 45


def profile_once(workload: Workload) -> list[tuple[int, int, int]]:
    """Show the profiler this case's kernels and no others, and return their grids."""
    torch.cuda.synchronize()
    # The profiler saves and restores all allocated memory around its passes.
    torch.cuda.empty_cache()
    with torch.cuda.profiler.profile():
        workload.launch(workload.operands)
        torch.cuda.synchronize()
    return workload.grids


def main(part: str, path: str) -> None:
    device = cuda_device()
    measure: Callable[[Workload], object] = profile_once
    if part == "energy":
        from tests.benchmarks.metrics.metering.energy import EnergyMeter

        measure = EnergyMeter(device).measure
    for index, (problem, config) in enumerate(json.loads(Path(path).read_text())):
        _tell(index=index)
        # Only a thread outside Python can end a process that waits for a stuck kernel.
        faulthandler.dump_traceback_later(_PATIENCE_S, exit=True)
        result = measure(Workload(Problem.from_dict(problem), Config.from_dict(config), device))
        faulthandler.cancel_dump_traceback_later()
        _tell(index=index, result=result)


def _tell(**event: object) -> None:
    sys.stdout.write(f"{MARK}{json.dumps(event)}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
