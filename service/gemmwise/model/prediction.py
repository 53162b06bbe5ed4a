"""Physics, corrections and the timing scale put together: a runtime and a range for each config."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend, Candidates, candidates_of
from gemmwise.backends.table import ConfigTable, Floats
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration import vendor
from gemmwise.model.calibration.calibration import UNFITTED_SPREAD, Calibration
from gemmwise.model.calibration.features import (
    Features,
    physics_and_features,
    precision_class,
    problem_features,
    variety,
)
from gemmwise.model.calibration.reach import Reach
from gemmwise.model.calibration.scales import REFERENCE, offset_of
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.model.physics.runtime import runtimes
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Basis, VendorTime

_TRANSFER_SPREAD = 0.15
"""What another GPU of the same architecture, or another kernel, adds to a range."""
_UNTIMED_SCALE_SPREAD = 0.1
"""What a method or cache state without timings of its own adds to a range."""
_UNTIMED_SCALE_DOUBT_S = 2e-6
_DEVIATIONS_IN_A_SPREAD = 1.645

# glibc keeps freed memory up to twice the largest block it has seen freed. Unless that exceeds a
# prediction's temporaries, every call returns them to the system and faults them in again.
_LARGER_THAN_TEMPORARIES = 4 * 2**20
np.empty(_LARGER_THAN_TEMPORARIES, dtype=np.uint8)

_PLAIN_VENDOR_SPREAD = 0.12
_VENDOR_SPREAD = 0.25
_GUESSED_VENDOR_SPREAD = 0.6
"""Where the vendor library has no timings of such problems on this GPU."""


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


class _Share(NamedTuple):
    fit: Calibration
    share: float
    is_vouched: bool
    """False for a refit that answers a variety of problem only because nothing better is known."""


class Predictor:
    """Prices one problem's legal configs. Each one's result is independent of the others."""

    def __init__(
        self,
        problem: Problem,
        gpu: Gpu,
        calibration: Calibration,
        scale: str = REFERENCE,
        tuning: Floats | float = 1.0,
    ) -> None:
        """`tuning` is a further factor for each kernel."""
        self.problem, self.gpu, self.calibration, self.scale = problem, gpu, calibration, scale
        self.terms = terms_of(problem, gpu, scale.partition("/")[2])
        self._kind = precision_class(problem)
        self.variety = variety(problem)
        self.shared = problem_features(problem, self.terms)
        self._floor_s = self.terms.roofline_s
        self._tuning = tuning
        self._factors: dict[int, Floats] = {}
        adaptation = calibration.adaptation
        self._fits = self._shares(adaptation.configs if adaptation else None)
        self.fit = self._fits[0].fit
        """The refit or the model underneath, whichever has the larger share in this answer."""

    def contenders(self, candidates: Candidates, count: int) -> Candidates:
        """The `count` that are fastest by physics, and any that tie with them, in their order."""
        if candidates.size <= count:
            return candidates
        runtime = self._by_kernel(self.fit, self._physics_s(self.fit, candidates), candidates)
        (rows,) = (runtime <= np.partition(runtime, count - 1)[count - 1]).nonzero()
        return candidates.take(rows)

    def features(
        self, candidates: Candidates, knob_features: tuple[str, ...]
    ) -> tuple[Floats, Features]:
        return self._features(self.fit, candidates, knob_features)

    def problem_features(self) -> dict[str, float]:
        return vendor.vendor_features(self.problem, self.terms, self.shared)

    def basis(self, backend: Backend) -> Basis:
        return self._basis(self._fits[0], backend)

    def predict(self, backend: Backend, candidates: Candidates) -> Prediction:
        major, *minor = (self._predict(each, backend, candidates) for each in self._fits)
        return _blended(major, minor[0], self._fits[1].share) if minor else major

    def vendor(self) -> VendorTime | None:
        adaptation = self.calibration.adaptation
        shares = self._shares(adaptation.vendor if adaptation else None)
        major, *minor = map(self._vendor, shares)
        if major and minor and minor[0]:
            factor = (minor[0].runtime_s / major.runtime_s) ** shares[1].share
            return VendorTime(major.runtime_s * factor, major.basis)
        return major

    def vendor_modelled_s(self, fit: Calibration) -> float:
        """Before the scale's offset. Without a correction it is a mere guess."""
        return vendor.expected_s(self.problem, self.terms, self.shared, fit.vendor)

    def vendor_s(self) -> float:
        expected = self.vendor()
        return expected.runtime_s if expected else vendor.baseline_s(self.terms)

    def _shares(self, reach: Reach | None) -> list[_Share]:
        """The larger first."""
        calibration = self.calibration
        if not (reach and calibration.adaptation):
            return [_Share(calibration, 1.0, True)]
        share = reach.share(self.problem, self.variety)
        both = (
            _Share(calibration, share, reach.vouches_for(self.variety)),
            _Share(calibration.adaptation.fallback, 1 - share, True),
        )
        return sorted((each for each in both if each.share), key=lambda each: -each.share)

    def _basis(self, part: _Share, backend: Backend) -> Basis:
        basis = part.fit.basis(self.gpu, backend, self._kind)
        correction = part.fit.correction_for(self._kind)
        is_new = not part.is_vouched or (correction and not correction.has_met(self.variety))
        return "transferred" if is_new else basis

    def _predict(self, part: _Share, backend: Backend, candidates: Candidates) -> Prediction:
        fit, kind, basis = part.fit, self._kind, self._basis(part, backend)
        spread: Floats | float = fit.spread if basis == "calibrated" else UNFITTED_SPREAD
        if correction := fit.correction_for(kind):
            runtime, features = self._features(fit, candidates, correction.knob_features)
            log_factor, noise, trust = correction.apply(features)
            runtime = runtime * np.exp(log_factor)
            if own := correction.spreads.get(self.variety) or correction.spreads.get(kind):
                near = own * noise
                if basis != "calibrated":
                    near = np.sqrt(np.square(near) + _TRANSFER_SPREAD**2)
                spread = spread + trust * (near - spread)
        else:
            runtime = self._physics_s(fit, candidates)

        modelled = self._by_kernel(fit, runtime, candidates)
        offset = offset_of(self.scale, fit.offsets)
        runtime = np.maximum(modelled * offset.factor + offset.overhead_s, self._floor_s)
        if self.scale not in fit.offsets:
            doubt = _UNTIMED_SCALE_SPREAD + np.log1p(_UNTIMED_SCALE_DOUBT_S / runtime)
            spread = np.sqrt(np.square(spread) + np.square(doubt))
        spreads = spread if isinstance(spread, np.ndarray) else np.full(candidates.size, spread)
        return Prediction(runtime, spreads, modelled, self._floor_s, basis)

    def _vendor(self, part: _Share) -> VendorTime | None:
        fit = part.fit
        if not fit.vendor or fit.is_outdated:
            return None
        offset = offset_of(self.scale, fit.vendor_offsets)
        runtime = self.vendor_modelled_s(fit) * offset.factor + offset.overhead_s
        is_own = part.is_vouched and fit.gpu == self.gpu.name and self._kind in fit.vendor_classes
        return VendorTime(max(runtime, self._floor_s), "calibrated" if is_own else "transferred")

    def _features(
        self, fit: Calibration, candidates: Candidates, knob_features: tuple[str, ...]
    ) -> tuple[Floats, Features]:
        return physics_and_features(fit.physics, self.terms, self.shared, candidates, knob_features)

    def _physics_s(self, fit: Calibration, candidates: Candidates) -> Floats:
        return runtimes[candidates.has_geometry](
            (*fit.physics, *self.terms), candidates.values
        ).ravel()

    def _by_kernel(self, fit: Calibration, runtime: Floats, candidates: Candidates) -> Floats:
        if (factors := self._factors.get(id(fit))) is None:
            factors = fit.factors(self._kind, candidates.kernels) * self._tuning
            for trend in fit.trends:
                if self._kind in trend.classes:
                    factors *= math.exp(trend.log_factor(self.problem_features()))
            self._factors[id(fit)] = factors
        scaled: Floats = runtime * factors.take(candidates.values[0].astype(np.intp))
        return scaled


def _blended(major: Prediction, minor: Prediction, share: float) -> Prediction:
    """The geometric mean, with the range of a mixture: wider where the two disagree."""
    gap = np.log(minor.runtime_s / major.runtime_s)
    variance = (1 - share) * np.square(major.spread) + share * np.square(minor.spread)
    variance += share * (1 - share) * np.square(_DEVIATIONS_IN_A_SPREAD * gap)
    modelled = major.modelled_s * (minor.modelled_s / major.modelled_s) ** share
    runtime = np.maximum(major.runtime_s * np.exp(share * gap), major.floor_s)
    return major._replace(runtime_s=runtime, spread=np.sqrt(variance), modelled_s=modelled)


def predict(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    table: ConfigTable,
    scale: str = REFERENCE,
) -> Prediction:
    candidates = candidates_of(backend, problem, gpu, table)
    return Predictor(problem, gpu, calibration, scale).predict(backend, candidates)


class Expectation(NamedTuple):
    runtime_s: float
    spread: float
    """Half the 90% range of the log runtime."""
    is_calibrated: bool


def expectations(
    predictor: Predictor, backend: Backend, timed: Collection[Config | None]
) -> dict[Config | None, Expectation]:
    """None stands for the vendor library. Illegal configs are left out."""
    problem, gpu = predictor.problem, predictor.gpu
    found: dict[Config | None, Expectation] = {}
    if legal := backend.legal(problem, gpu, [config for config in timed if config]):
        candidates = candidates_of(backend, problem, gpu, ConfigTable.of(backend.kernels, legal))
        p = predictor.predict(backend, candidates)
        rows = zip(legal, p.runtime_s.tolist(), p.spread.tolist(), strict=True)
        found.update((c, Expectation(s, w, p.basis == "calibrated")) for c, s, w in rows)
    if None in timed:
        found[None] = vendor_expectation(predictor)
    return found


def vendor_expectation(predictor: Predictor) -> Expectation:
    vendor = predictor.vendor()
    if vendor and vendor.basis == "calibrated":
        spread = _PLAIN_VENDOR_SPREAD if predictor.variety == "16-bit: plain" else _VENDOR_SPREAD
        return Expectation(vendor.runtime_s, spread, True)
    return Expectation(predictor.vendor_s(), _GUESSED_VENDOR_SPREAD, False)
