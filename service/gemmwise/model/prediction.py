"""Physics, corrections and the timing scale put together: a runtime and a range for each config."""

import math
from typing import NamedTuple

import numpy as np

from gemmwise.answers import Basis, VendorTime
from gemmwise.backends.base import Backend, Footprint
from gemmwise.backends.table import ConfigTable, Floats
from gemmwise.gpus import Gpu
from gemmwise.model import vendor
from gemmwise.model.calibration import UNFITTED_SPREAD, Calibration
from gemmwise.model.features import config_features, precision_class
from gemmwise.model.physics import Breakdown, price
from gemmwise.model.roofline import roofline_s
from gemmwise.model.scales import REFERENCE, offset_of
from gemmwise.model.work import Work, count_work
from gemmwise.problem import Problem

_UNTIMED_SCALE_SPREAD = 0.1
"""What a method or cache state without timings of its own adds to a range."""
_UNTIMED_SCALE_DOUBT_S = 2e-6

# glibc keeps freed memory up to twice the largest block it has seen freed. Unless that exceeds a
# prediction's temporaries, every call returns them to the system and faults them in again.
_LARGER_THAN_TEMPORARIES = 4 * 2**20
np.empty(_LARGER_THAN_TEMPORARIES, dtype=np.uint8)


class Prediction(NamedTuple):
    runtime_s: Floats
    spread: Floats
    """Half the 90% range of the log runtime."""
    modelled_s: Floats
    """The runtime before the scale's offset and the roofline are applied."""
    floor_s: float
    basis: Basis
    footprint: Footprint
    work: Work
    breakdown: Breakdown

    def range_s(self, index: int) -> tuple[float, float]:
        runtime, width = float(self.runtime_s[index]), math.exp(self.spread[index])
        return max(runtime / width, self.floor_s), runtime * width


def predict(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    table: ConfigTable,
    scale: str = REFERENCE,
) -> Prediction:
    """Price legal configs. Each one's result is independent of the others."""
    cache, kind = scale.partition("/")[2], precision_class(problem)
    footprint = backend.footprint(problem, gpu, table)
    work = count_work(problem, gpu, table, footprint, cache)
    breakdown = price(work, calibration.physics)
    basis = calibration.basis(gpu, backend, kind)

    runtime = breakdown.runtime_s
    spread = np.full(len(table), calibration.spread if basis == "calibrated" else UNFITTED_SPREAD)
    if calibration.corrections and not calibration.is_outdated:
        features = config_features(problem, gpu, table, footprint, work, breakdown)
        first, *later = calibration.corrections
        for correction in (first, *(each for each in later if kind in each.spreads)):
            log_factor, noise, trust = correction.apply(features)
            runtime = runtime * np.exp(log_factor)
            if kind in correction.spreads:
                spread += trust * (correction.spreads[kind] * noise - spread)
    if calibration.kernel_factors:
        runtime = runtime * calibration.factors(kind, table.kernels)[table.values[0]]

    offset, floor = offset_of(scale, calibration.offsets), roofline_s(problem, gpu, cache)
    modelled, runtime = runtime, np.maximum(runtime * offset.factor + offset.overhead_s, floor)
    if scale not in calibration.offsets:
        doubt = _UNTIMED_SCALE_SPREAD + np.log1p(_UNTIMED_SCALE_DOUBT_S / runtime)
        spread = np.sqrt(np.square(spread) + np.square(doubt))
    return Prediction(runtime, spread, modelled, floor, basis, footprint, work, breakdown)


def predict_vendor(
    problem: Problem, gpu: Gpu, calibration: Calibration, scale: str = REFERENCE
) -> VendorTime | None:
    if not calibration.vendor or calibration.is_outdated:
        return None
    offset = offset_of(scale, calibration.vendor_offsets)
    runtime = vendor.expected_s(problem, gpu, calibration.vendor) * offset.factor
    floor = roofline_s(problem, gpu, scale.partition("/")[2])
    is_own = calibration.gpu == gpu.name and vendor.is_fitted(problem, calibration.vendor)
    return VendorTime(
        max(runtime + offset.overhead_s, floor), "calibrated" if is_own else "transferred"
    )
