"""Physics, corrections and the timing scale put together: a runtime and a range for each config."""

import math
from typing import NamedTuple

import numpy as np

from gemmwise.answers import Basis, VendorTime
from gemmwise.backends.base import Backend, Lineup, lineup_of
from gemmwise.backends.table import ConfigTable, Floats
from gemmwise.gpus import Gpu
from gemmwise.model import physics, vendor
from gemmwise.model.calibration import UNFITTED_SPREAD, Calibration
from gemmwise.model.features import (
    Features,
    physics_and_features,
    precision_class,
    problem_features,
    variety,
)
from gemmwise.model.scales import REFERENCE, offset_of
from gemmwise.model.setting import setting_of
from gemmwise.problem import Problem

_TRANSFER_SPREAD = 0.15
"""What another GPU of the same architecture, or another kernel, adds to a range."""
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

    def range_s(self, index: int) -> tuple[float, float]:
        runtime, width = self.runtime_s.item(index), math.exp(self.spread.item(index))
        return max(runtime / width, self.floor_s), runtime * width


class Predictor:
    """Prices one problem's legal configs. Each one's result is independent of the others."""

    def __init__(
        self, problem: Problem, gpu: Gpu, calibration: Calibration, scale: str = REFERENCE
    ) -> None:
        self.problem, self.gpu, self.calibration, self.scale = problem, gpu, calibration, scale
        self.setting = setting_of(problem, gpu, scale.partition("/")[2])
        self._kind = precision_class(problem)
        self.variety = variety(problem)
        self.shared = problem_features(problem, self.setting)
        self._floor_s = self.setting.roofline_s
        self._factors: Floats | None = None

    def contenders(self, lineup: Lineup, count: int) -> Lineup:
        """The `count` that are fastest by physics, and any that tie with them, in their order."""
        if lineup.size <= count:
            return lineup
        runtime = self._by_kernel(self._physics_s(lineup), lineup)
        (rows,) = (runtime <= np.partition(runtime, count - 1)[count - 1]).nonzero()
        return lineup.take(rows)

    def features(self, lineup: Lineup, knob_features: tuple[str, ...]) -> tuple[Floats, Features]:
        constants = self.calibration.physics
        return physics_and_features(constants, self.setting, self.shared, lineup, knob_features)

    def predict(self, backend: Backend, lineup: Lineup) -> Prediction:
        calibration, kind = self.calibration, self._kind
        basis = calibration.basis(self.gpu, backend, kind)
        correction = calibration.correction_for(kind)
        if correction and not correction.has_met(self.variety):
            basis = "transferred"
        spread: Floats | float = calibration.spread if basis == "calibrated" else UNFITTED_SPREAD
        if correction:
            runtime, features = self.features(lineup, correction.knob_features)
            log_factor, noise, trust = correction.apply(features)
            runtime = runtime * np.exp(log_factor)
            if own := correction.spreads.get(self.variety) or correction.spreads.get(kind):
                near = own * noise
                if basis != "calibrated":
                    near = np.sqrt(np.square(near) + _TRANSFER_SPREAD**2)
                spread = spread + trust * (near - spread)
        else:
            runtime = self._physics_s(lineup)

        modelled = self._by_kernel(runtime, lineup)
        offset = offset_of(self.scale, calibration.offsets)
        runtime = np.maximum(modelled * offset.factor + offset.overhead_s, self._floor_s)
        if self.scale not in calibration.offsets:
            doubt = _UNTIMED_SCALE_SPREAD + np.log1p(_UNTIMED_SCALE_DOUBT_S / runtime)
            spread = np.sqrt(np.square(spread) + np.square(doubt))
        spreads = spread if isinstance(spread, np.ndarray) else np.full(lineup.size, spread)
        return Prediction(runtime, spreads, modelled, self._floor_s, basis)

    def vendor(self) -> VendorTime | None:
        calibration = self.calibration
        if not calibration.vendor or calibration.is_outdated:
            return None
        offset = offset_of(self.scale, calibration.vendor_offsets)
        runtime = self.vendor_modelled_s() * offset.factor + offset.overhead_s
        is_own = calibration.gpu == self.gpu.name and self._kind in calibration.vendor_classes
        return VendorTime(max(runtime, self._floor_s), "calibrated" if is_own else "transferred")

    def vendor_modelled_s(self) -> float:
        """Before the scale's offset. Without a correction it is a mere guess."""
        return vendor.expected_s(self.problem, self.setting, self.shared, self.calibration.vendor)

    def vendor_s(self) -> float:
        expected = self.vendor()
        return expected.runtime_s if expected else vendor.baseline_s(self.setting)

    def _physics_s(self, lineup: Lineup) -> Floats:
        runtimes = physics.runtimes[lineup.has_geometry]
        return runtimes((*self.calibration.physics, *self.setting), lineup.values).ravel()

    def _by_kernel(self, runtime: Floats, lineup: Lineup) -> Floats:
        if self._factors is None:
            self._factors = self.calibration.factors(self._kind, lineup.kernels)
        scaled: Floats = runtime * self._factors.take(lineup.values[0].astype(np.intp))
        return scaled


def predict(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    table: ConfigTable,
    scale: str = REFERENCE,
) -> Prediction:
    lineup = lineup_of(backend, problem, gpu, table)
    return Predictor(problem, gpu, calibration, scale).predict(backend, lineup)
