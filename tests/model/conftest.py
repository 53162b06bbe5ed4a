"""An invented GPU to learn from. Nothing here depends on the shipped calibration's values."""

import dataclasses

import numpy as np
import pytest

from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import Calibration, discovery_set, rank
from gemmwise.model.fitting.observations import observe
from gemmwise.types.timing import Conditions, Timing, TimingBatch
from tests.benchmarks.model.scratch_fit import FULL_RECIPE, fit_calibrations


@pytest.fixture(scope="session")
def h100():
    return find_gpu("h100")


@pytest.fixture(scope="session")
def triton():
    return find_backend("triton")


@pytest.fixture(scope="session")
def bare(h100, triton):
    return Calibration.unfitted(h100, triton)


@pytest.fixture(scope="session")
def invent(triton):
    """Makes a discovery set's timings: a calibration's own estimates, distorted and with noise."""

    def invented(
        gpu, calibration, count, distort, *, vendor=None, noise=0.01, precision="TST", **conditions
    ):
        rng = np.random.default_rng(0)
        configs = {}
        for entry in discovery_set(gpu, triton, calibration, precision=precision, count=count):
            configs.setdefault(entry.problem, []).append(entry.config)
        timings = []
        for problem, candidates in configs.items():
            entries = rank(problem, gpu, triton, calibration, candidates=candidates).configs
            for entry in entries:
                runtime = distort(entry.config, entry.runtime_s) * rng.lognormal(0, noise)
                timings.append(Timing(problem, entry.config, runtime))
            if vendor:
                timings.append(Timing(problem, None, vendor(problem)))
        return TimingBatch(Conditions(gpu.name, **conditions), tuple(timings))

    return invented


@pytest.fixture(scope="session")
def quirk():
    """An effect that the physics has no term for."""
    return lambda config, runtime_s: runtime_s * (1.3 if config.tile_k == 64 else 1.0)


@pytest.fixture(scope="session")
def quick_recipe():
    return dataclasses.replace(FULL_RECIPE, hidden=(32, 16), max_steps=1200)


@pytest.fixture(scope="session")
def sweep(h100, bare, invent, quirk):
    return invent(h100, bare, 1500, quirk, vendor=lambda p: 5e-6 + p.flops / 5e14)


@pytest.fixture(scope="session")
def fitted(h100, triton, sweep, quick_recipe):
    return fit_calibrations(triton, observe(h100, triton, [sweep]), quick_recipe)[0]
