"""Physics, corrections and the timing scale put together: a runtime and a range for each config."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gemmwise.backends.base import Backend, Candidates, candidates_of
from gemmwise.backends.table import ConfigTable, Floats
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration import vendor
from gemmwise.model.calibration.calibration import UNFITTED_SPREAD, Calibration
from gemmwise.model.calibration.correction import Spreads
from gemmwise.model.calibration.features import (
    Features,
    physics_and_features,
    precision_class,
    traits_of,
    variety,
)
from gemmwise.model.calibration.libraries import LibraryFit, family_of, libraries_of, plainest_of
from gemmwise.model.calibration.reach import Reach
from gemmwise.model.calibration.scales import IN_GRAPHS, REFERENCE, loaded
from gemmwise.model.calibration.vendor import ProblemCorrection
from gemmwise.model.physics import power
from gemmwise.model.physics.library import MOST_OF_PEAK
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.model.physics.runtime import KernelFactors, runtimes
from gemmwise.model.scale import Doubt, Scale, sixteenth_power, sixteenth_root
from gemmwise.native import Deferred, exp, hypot, least, packed, plain
from gemmwise.types.checkpoints import checkpoint
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Basis, VendorTime

T = TypeVar("T")

_TRANSFER_SPREAD = 0.15
"""What another GPU of the same architecture, or another kernel, adds to a range."""
_DEVIATIONS_IN_A_SPREAD = 1.645
_SHAPE_SPREAD = 0.045
"""A shape that surprises the model tends to surprise it for all kernels. From the H100's sweeps."""
_LONGEST_TIMED_EXPERTS_S = 0.5e-3
"""Of arithmetic. The sweeps hardly show the power limit, which holds back longer launches."""

# glibc keeps freed memory up to twice the largest block it has seen freed. Unless that exceeds a
# prediction's temporaries, every call returns them to the system and faults them in again.
_LARGER_THAN_TEMPORARIES = 4 * 2**20
np.empty(_LARGER_THAN_TEMPORARIES, dtype=np.uint8)

_PLAIN_VENDOR_SPREAD = 0.12
_STEADY_VARIETIES = ("16-bit: plain", "fp8 in scaled blocks: plain")
_VENDOR_SPREAD = 0.25
_GUESSED_VENDOR_SPREAD = 0.6
"""Where the vendor library has no timings of such problems on this GPU."""
_UNUSUAL_VENDOR_SPREAD = 0.35
"""What a layout or operation that no published timing has adds to a range."""


class Prediction(NamedTuple):
    runtime_s: Floats
    spread: Floats
    """Half the 90% range of the log runtime."""
    modelled_s: Floats
    """The runtime before the GPU's limits and the scale's offset are applied."""
    attained_s: Floats
    """That runtime within the GPU's limits."""
    floor_s: float
    basis: Basis

    def range_s(self, index: int) -> tuple[float, float]:
        runtime, width = self.runtime_s.item(index), math.exp(self.spread.item(index))
        return max(runtime / width, self.floor_s), runtime * width


class SharedSpread(NamedTuple):
    """The part of an estimate's range that moves every kernel's time alike, cuBLAS's too."""

    of_problem: float
    of_scale: Doubt

    def at(self, runtime_s: float) -> float:
        return math.hypot(self.of_problem, self.of_scale.at(runtime_s))


class _Vendor(NamedTuple):
    runtime_s: float
    spread: float
    basis: Basis
    source: str


class _Share(NamedTuple):
    fit: Calibration
    share: float
    is_vouched: bool
    """False for a refit that answers a variety of problem only because nothing better is known."""


class _Lone(NamedTuple):
    """Of launches that the power limit does not slow, whatever times them."""

    runtime_s: Floats
    spread: Floats
    basis: Basis


class Predictor:
    """Prices one problem's legal configs. Each one's result is independent of the others."""

    def __init__(
        self,
        problem: Problem,
        gpu: Gpu,
        calibration: Calibration,
        scale: str = REFERENCE,
        tuning: Floats | None = None,
    ) -> None:
        """`tuning` is a further factor for each kernel."""
        self.problem, self.gpu, self.calibration, self.scale = problem, gpu, calibration, scale
        self.terms = terms_of(problem, gpu, scale.partition("/")[2])
        self._packed_terms = packed(self.terms)
        self.on_scale = Scale(problem, gpu, scale, self.terms)
        self._kind = precision_class(problem)
        self.variety = variety(problem)
        self._traits = traits_of(problem, self.terms)
        self._packed_problem = self._packed_terms + packed(self._traits)
        self._floor_s = self.terms.roofline_s
        self._least_s = plain(np.maximum(self._floor_s, self.terms.arithmetic_s / MOST_OF_PEAK))
        self._family = family_of(problem)
        self._tuning = tuning
        self._known: dict[tuple[Any, ...], Any] = {}
        adaptation = calibration.adaptation
        self._fits = self._shares(adaptation.configs if adaptation else None)
        self.fit = self._fits[0].fit
        """The refit or the model underneath, whichever has the larger share in this answer."""

    def by_method(self, method: str) -> "Predictor":
        """For another timing method. The two share what they work out."""
        other = object.__new__(Predictor)  # `copy.copy` takes several microseconds.
        vars(other).update(vars(self))
        other.scale = f"{method}/{self.scale.partition('/')[2]}"
        other.on_scale = Scale(self.problem, self.gpu, other.scale, self.terms)
        return other

    def contenders(self, candidates: Candidates, count: int) -> Candidates:
        """The `count` that are fastest by physics, and any that tie with them, in their order."""
        runtime_s = self._physics_s(self.fit, candidates, candidates.columns)
        return candidates.take(least(runtime_s.ravel(), count))

    def under_load(self, fit: Calibration, candidates: Candidates, lone_s: Floats) -> Floats:
        """Slowed by the power limit, if the method is one that reaches it."""
        if not self.on_scale.is_sustained:
            return lone_s
        p, energy_s = self.on_scale.power, self._once(self._energy_s, fit, candidates)
        loaded_s = lone_s * power.slowdown(p, power.load_of(p, energy_s, lone_s), lone_s)
        if fit.libraries and not fit.limit(self._kind):
            loaded_s = self.on_scale.held_back(fit, lone_s, loaded_s)
        return loaded_s * self._load_factor(fit.trends) if fit.trends else loaded_s

    def energy_joules(self, candidates: Candidates, runtime_s: Floats | float) -> Floats:
        energy_s = self._once(self._energy_s, self.fit, candidates)
        load = power.load_of(self.on_scale.power, energy_s, runtime_s)
        joules: Floats = power.energy_joules(self.gpu, load, runtime_s)
        return joules

    def features(
        self, candidates: Candidates, optional: tuple[str, ...]
    ) -> tuple[Floats, Features]:
        return self._features(self.fit, candidates, optional, self.scale.startswith(IN_GRAPHS))

    def problem_features(self) -> dict[str, float]:
        features = vendor.vendor_features(self.terms, self._traits)
        return {name: float(value) for name, value in features.items()}

    def basis(self, backend: Backend) -> Basis:
        return self._basis(self._fits[0], backend)

    def predict(self, backend: Backend, candidates: Candidates) -> Prediction:
        major = self._predict(self._fits[0], backend, candidates)
        if len(self._fits) == 1:
            return major
        minor = self._fits[1]
        return _blended(major, self._predict(minor, backend, candidates), minor.share)

    def vendor(self) -> VendorTime:
        adaptation = self.calibration.adaptation
        shares = self._shares(adaptation.vendor if adaptation else None)
        major, *minor = map(self._vendor, shares)
        runtime, spread, basis, source = (
            _between(major, minor[0], shares[1].share) if minor else major
        )
        runtime, width = plain(np.maximum(runtime, self._least_s)), plain(exp(spread))
        bounds = plain(np.maximum(runtime / width, self._floor_s)), runtime * width
        return VendorTime(runtime, basis, bounds, source)

    def vendor_modelled_s(self, fit: Calibration) -> float:
        """Before the scale's offset."""
        library = fit.libraries.get(self._family)
        factor = self._once(self._vendor_factor, fit) * self._load_factor(fit.vendor[1:])
        if library:
            return self.on_scale.library_s(library.library) * factor
        return self.on_scale.vendor_under_load(vendor.baseline_s(self.terms) * factor)

    def vendor_s(self) -> float:
        return self.vendor().runtime_s

    @property
    def has_timed_vendor(self) -> bool:
        """Whether the calibration itself learned from the vendor's timings of such problems."""
        adaptation = self.calibration.adaptation
        return self._has_timed_vendor(self._shares(adaptation.vendor if adaptation else None)[0])

    def shared_spread(self) -> SharedSpread:
        fit = self.fit
        vendors = fit.libraries.get(self._family)
        speed = min(self._speed_spread(fit), vendors.speed_spread) if vendors else 0.0
        return SharedSpread(math.hypot(speed, _SHAPE_SPREAD), self.on_scale.doubt(fit.offsets))

    def _once(self, method: Callable[..., T], *arguments: Any) -> T:
        """For what no timing method affects. Keeping the arguments keeps their ids unique."""
        key = (method.__name__, *map(id, arguments))
        if (known := self._known.get(key)) is None:
            known = self._known[key] = method(*arguments), arguments
        result: T = known[0]
        return result

    def _vendor_factor(self, fit: Calibration) -> float:
        return vendor.correction_factor(self._packed_problem, self._kind, fit.vendor)

    def _speed_spread(self, fit: Calibration) -> float:
        library = fit.libraries.get(plainest_of(self._family))
        return library.speed_spread if library and not fit.classes else 0.0

    def _attained(self, fit: Calibration, modelled_s: Floats) -> Floats:
        """Held back by the GPU's power limit and bandwidth."""
        limit = fit.limit(self._kind)
        if self.problem.routed_top_k:
            limit = max(limit, min(self.terms.arithmetic_s / _LONGEST_TIMED_EXPERTS_S - 1, 1))
        if not limit:
            return modelled_s
        least_s = self.on_scale.attainable_s(fit)
        least_s *= limit * self._trend(fit) * self._load_factor(fit.trends)
        # A little over the larger of the two, so that the configs keep their order.
        attained: Floats = least_s * sixteenth_root(1 + sixteenth_power(modelled_s / least_s))
        return attained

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
        is_new = correction and basis == "calibrated" and not correction.has_met(self.variety)
        return "transferred" if is_new or not part.is_vouched else basis

    def _lone(
        self, part: _Share, backend: Backend, candidates: Candidates, is_in_graph: bool
    ) -> _Lone:
        fit, kind, basis = part.fit, self._kind, self._basis(part, backend)
        far, transfer = fit.spread, 0.0
        if basis != "calibrated":
            far, transfer = UNFITTED_SPREAD, max(_TRANSFER_SPREAD, self._speed_spread(fit))
        if not (correction := fit.correction_for(kind)):
            runtime = self._physics_s(fit, candidates, candidates.values)[0]
            return _Lone(runtime, runtime * 0 + far, basis)  # `np.full` cannot be replayed.
        optional = correction.optional_features
        runtime, features = self._features(fit, candidates, optional, is_in_graph)
        near = correction.spreads.get(self.variety) or correction.spreads.get(kind, 0.0)
        factor, _, spread = correction.apply(features, Spreads(far, near, transfer))
        return _Lone(runtime * factor, spread, basis)

    def _predict(self, part: _Share, backend: Backend, candidates: Candidates) -> Prediction:
        fit = part.fit
        is_in_graph = backend.built_in.overlaps_launches and self.scale.startswith(IN_GRAPHS)
        lone_s, spread, basis = self._once(self._lone, part, backend, candidates, is_in_graph)
        modelled = self.under_load(fit, candidates, lone_s)
        attained = self._attained(fit, modelled)
        runtime = np.maximum(self.on_scale.timed_s(fit, attained), self._least_s)
        if self.scale not in fit.offsets:
            spread = hypot(spread, self.on_scale.doubt(fit.offsets).at(runtime))
        return Prediction(runtime, spread, modelled, attained, self._floor_s, basis)

    def _has_timed_vendor(self, part: _Share) -> bool:
        fit = part.fit
        is_own = part.is_vouched and fit.gpu == self.gpu.name and not fit.is_outdated
        return is_own and self._kind in fit.vendor_classes

    def _vendor(self, part: _Share) -> _Vendor:
        """From the calibration's own timings, unless only published ones are of this kind."""
        fit, family = part.fit, self._family
        if fit.is_outdated or self._kind not in fit.vendor_classes:
            library = fit.libraries.get(family) or libraries_of(self.gpu)[family]
            if library.is_own or fit.is_outdated or not fit.vendor_classes:
                return self._published(library)
        runtime = self.on_scale.vendor_timed_s(fit, self.vendor_modelled_s(fit))
        source = "a refit to stored" if fit.adaptation else "Gemmwise's"
        source += f" timings of {fit.gpu}"
        if not self._has_timed_vendor(part):
            return _Vendor(runtime, _GUESSED_VENDOR_SPREAD, "transferred", f"carried from {source}")
        doubt = self.on_scale.doubt(fit.vendor_offsets).at(runtime)
        return _Vendor(
            runtime, hypot(_timed_vendor_spread(self.variety), doubt), "calibrated", source
        )

    def _published(self, fit: LibraryFit) -> _Vendor:
        runtime = self.on_scale.published_timed_s(self.on_scale.library_s(fit.library))
        is_plain = self.variety.endswith(": plain")
        spread = hypot(
            fit.spread,
            fit.speed_spread,
            0 if is_plain else _UNUSUAL_VENDOR_SPREAD,
            self.on_scale.published_doubt.at(runtime),
        )
        is_own = fit.is_own and fit.is_cublas and is_plain
        return _Vendor(runtime, spread, "calibrated" if is_own else "transferred", fit.source)

    def _features(
        self, fit: Calibration, candidates: Candidates, optional: tuple[str, ...], is_in_graph: bool
    ) -> tuple[Floats, Features]:
        numbers = self._once(self._constants, fit, candidates.kernels) + self._packed_problem
        return physics_and_features(numbers, self.terms, candidates, optional, is_in_graph)

    def _physics_s(
        self, fit: Calibration, candidates: Candidates, columns: Floats | Deferred
    ) -> Floats:
        numbers = self._once(self._constants, fit, candidates.kernels) + self._packed_terms
        return runtimes[candidates.has_geometry](numbers, columns)

    def _energy_s(self, fit: Calibration, candidates: Candidates) -> Floats:
        numbers = packed(self.on_scale.power) + fit.packed_physics + self._packed_terms
        energy_s: Floats = power.energies_s[candidates.has_geometry](numbers, candidates.values)[0]
        return energy_s

    def _trend(self, fit: Calibration) -> float:
        return self._factor(fit.trends, self._kind) if fit.trends else 1.0

    def _load_factor(self, corrections: Sequence[ProblemCorrection]) -> float:
        if not (corrections and self.on_scale.is_sustained):
            return 1.0
        return self._factor(corrections, loaded(self._kind))

    def _factor(self, corrections: Sequence[ProblemCorrection], name: str) -> float:
        own = (each for each in corrections if name in each.classes)
        return plain(exp(sum(each.log_factor(self._packed_problem) for each in own)))

    def _constants(self, fit: Calibration, kernels: tuple[str, ...]) -> bytes:
        """The kernels' factors and the physics' constants, packed."""
        factors = fit.factors(self._kind, kernels)
        if self._tuning is not None:
            factors *= self._tuning
        trend, unused = self._trend(fit), [0] * (len(KernelFactors._fields) - len(kernels))
        return packed([factor * trend for factor in factors.tolist()] + unused) + fit.packed_physics


def _timed_vendor_spread(variety: str) -> float:
    return _PLAIN_VENDOR_SPREAD if variety in _STEADY_VARIETIES else _VENDOR_SPREAD


def _between(major: _Vendor, minor: _Vendor, share: float) -> _Vendor:
    gap = math.log(minor.runtime_s / major.runtime_s)
    spread = float(_mixed_spread(major.spread, minor.spread, gap, share))
    return major._replace(runtime_s=major.runtime_s * math.exp(share * gap), spread=spread)


def _mixed_spread(major: Any, minor: Any, gap: Any, share: float) -> Any:
    """The range of a mixture: wider where the two disagree."""
    variance = (1 - share) * np.square(major) + share * np.square(minor)
    return np.sqrt(variance + share * (1 - share) * np.square(_DEVIATIONS_IN_A_SPREAD * gap))


def _blended(major: Prediction, minor: Prediction, share: float) -> Prediction:
    """The geometric mean."""
    gap = np.log(minor.runtime_s / major.runtime_s)
    spread = _mixed_spread(major.spread, minor.spread, gap, share)
    modelled = major.modelled_s * (minor.modelled_s / major.modelled_s) ** share
    runtime = np.maximum(major.runtime_s * np.exp(share * gap), major.floor_s)
    return major._replace(runtime_s=runtime, spread=spread, modelled_s=modelled)


def predict(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    table: ConfigTable,
    scale: str = REFERENCE,
) -> Prediction:
    checkpoint()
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
    """Published timings are another machine's, and cast no suspicion on a user's own."""
    is_timed = predictor.has_timed_vendor
    spread = _timed_vendor_spread(predictor.variety) if is_timed else _GUESSED_VENDOR_SPREAD
    return Expectation(predictor.vendor_s(), spread, is_timed)
