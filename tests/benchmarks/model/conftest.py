import dataclasses

import pytest

from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import Calibration, rank
from gemmwise.types.timing import Conditions, Timing, TimingBatch
from tests.benchmarks.model.scratch_fit import FULL_RECIPE
from tests.benchmarks.model.sweep_files import Sweep


@pytest.fixture(scope="session")
def recipe():
    return dataclasses.replace(FULL_RECIPE, hidden=(16,), max_steps=200)


@pytest.fixture(scope="session")
def invented():
    """A sweep that bears out the bare physics, each problem's fastest configs first."""

    def sweep(
        problems, count=None, distort=lambda problem, config: 1.0, gpu="h100", backend="triton"
    ):
        subject = find_gpu(gpu), find_backend(backend)
        timings = [
            Timing(problem, entry.config, entry.runtime_s * distort(problem, entry.config))
            for problem in problems
            for entry in rank(
                problem, *subject, Calibration.unfitted(*subject), count=count
            ).configs
        ]
        return Sweep(*subject, (TimingBatch(Conditions(subject[0].name, backend), tuple(timings)),))

    return sweep
