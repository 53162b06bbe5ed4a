"""The two things that a refit learns, configs' times and cuBLAS's, and their held-out scores."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.model.calibration.calibration import Adaptation, Calibration
from gemmwise.model.calibration.observed_configs import proposals
from gemmwise.model.calibration.reach import Reach
from gemmwise.model.fitting.observations import Observation, shape_hash
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.training import SPARSE_RECIPE, TUNING_RECIPE
from gemmwise.model.fitting.vendor_fit import fit_vendor
from gemmwise.model.prediction import vendor_expectation
from gemmwise.model.uploads.suspects import Deviation

FOLDS = 5

_MAX_LOG_REGRET = 1.0
"""So that one wrong timing, far faster than the rest, cannot decide a promotion."""


class Score(NamedTuple):
    """Of one problem, or the mean of many, in log runtime."""

    error: float
    regret: float = 0.0
    drift: float = 0.0
    """What its pick among all proposals loses, if the calibrated model underneath is right."""

    @property
    def loss(self) -> float:
        return self.error + self.regret + self.drift


def fold_of(each: Observation) -> int:
    """The same in every refit, and for every precision and layout of a shape."""
    return int(shape_hash(each.problem, "refit") * FOLDS)


def score_configs(backend: Backend, calibration: Calibration, each: Observation) -> Score:
    runtimes = each.predictor(calibration).predict(backend, each.candidates)
    error = np.abs(np.log(runtimes.runtime_s / each.runtime_s))
    picked_s = each.runtime_s[runtimes.modelled_s.argmin()]
    regret = min(math.log(picked_s / each.runtime_s.min()), _MAX_LOG_REGRET)
    return Score(float(error.mean()), regret)


def score_vendor(calibration: Calibration, each: Observation) -> Score:
    assert each.vendor_s
    error = abs(math.log(each.predictor(calibration).vendor_s() / each.vendor_s))
    return Score(error)


def drift(backend: Backend, prior: Calibration, fit: Calibration, each: Observation) -> float:
    """The timed configs cannot show what a fit does to the others, but `prior` knows those."""
    candidates = proposals(each.problem, each.gpu, backend, prior)
    if not candidates.size:
        return 0.0
    known_s, new_s = (
        each.predictor(c).predict(backend, candidates).modelled_s for c in (prior, fit)
    )
    return math.log(known_s[new_s.argmin()] / known_s.min())


def mean(scores: Iterable[Score]) -> Score:
    columns = list(zip(*scores, strict=True)) or [(0.0,)]
    return Score(*map(statistics.fmean, columns))


def is_better(new: Sequence[Score], old: Sequence[Score], standard_errors: float) -> bool:
    """By more than chance. The scores are of the same problems, in the same order."""
    gains = [before.loss - after.loss for after, before in zip(new, old, strict=True)]
    if len(gains) < 2:
        return False
    chance = standard_errors * statistics.stdev(gains) / math.sqrt(len(gains))
    return statistics.fmean(gains) > chance


class Learner(Protocol):
    @property
    def prior(self) -> Calibration:
        """What is known without the store's timings."""

    @property
    def is_measured(self) -> bool:
        """Whether `prior` rests on timings of this very GPU and kernel, of any kind."""

    def is_calibrated(self, each: Observation) -> bool: ...

    def deviation(self, each: Observation) -> Deviation:
        """From the prior."""

    def fit(self, step: int, earlier: Calibration, fitted: Sequence[Observation]) -> Calibration:
        """Each step gives a more flexible candidate than the one before, which is `earlier`."""

    def steps(self, is_flexible: bool) -> int: ...

    def within(self, fit: Calibration, reach: Reach) -> Calibration:
        """As it would be served."""

    def score(self, calibration: Calibration, each: Observation) -> Score: ...

    def drift(self, calibration: Calibration, each: Observation) -> float: ...


@dataclass(frozen=True)
class ConfigLearner:
    """Its steps: the prior as it is; levels; trends or constants; a network."""

    backend: Backend
    prior: Calibration

    @property
    def is_measured(self) -> bool:
        return bool(self.prior.classes)

    def is_calibrated(self, each: Observation) -> bool:
        return each.predictor(self.prior).basis(self.backend) == "calibrated"

    def deviation(self, each: Observation) -> Deviation:
        p = each.predictor(self.prior).predict(self.backend, each.candidates)
        columns = p.runtime_s, np.log(each.runtime_s / p.runtime_s), p.spread
        return Deviation(each.problem, *np.median(columns, axis=1).tolist())

    def steps(self, is_flexible: bool) -> int:
        return 4 if is_flexible else 2

    def fit(self, step: int, earlier: Calibration, fitted: Sequence[Observation]) -> Calibration:
        prior, stages = self.prior, Stages(self.backend)
        if step == 0:
            return replace(prior, classes=tuple(sorted({*prior.classes, *classes_of(fitted)})))
        if step == 1:
            return stages.levels(prior, fitted)
        if step == 2:
            # A network holds only for the constants that it was trained with.
            stage = stages.trends if prior.corrections else stages.constants
            return stages.levels(stage(prior, fitted), fitted)
        recipe = TUNING_RECIPE if prior.corrections else SPARSE_RECIPE
        return stages.correction(earlier, fitted, recipe, keeps_ranges=True)

    def within(self, fit: Calibration, reach: Reach) -> Calibration:
        return replace(fit, adaptation=Adaptation(self.prior, configs=reach))

    def score(self, calibration: Calibration, each: Observation) -> Score:
        return score_configs(self.backend, calibration, each)

    def drift(self, calibration: Calibration, each: Observation) -> float:
        return drift(self.backend, self.prior, calibration, each)


@dataclass(frozen=True)
class VendorLearner:
    prior: Calibration

    @property
    def is_measured(self) -> bool:
        return bool(self.prior.vendor_classes)

    def is_calibrated(self, each: Observation) -> bool:
        return vendor_expectation(each.predictor(self.prior)).is_calibrated

    def deviation(self, each: Observation) -> Deviation:
        assert each.vendor_s
        expected_s, spread, _ = vendor_expectation(each.predictor(self.prior))
        return Deviation(each.problem, expected_s, math.log(each.vendor_s / expected_s), spread)

    def steps(self, is_flexible: bool) -> int:
        return 2

    def fit(self, step: int, earlier: Calibration, fitted: Sequence[Observation]) -> Calibration:
        return fit_vendor(fitted[0].gpu, self.prior, fitted) if step else self.prior

    def within(self, fit: Calibration, reach: Reach) -> Calibration:
        return replace(fit, adaptation=Adaptation(self.prior, vendor=reach))

    def score(self, calibration: Calibration, each: Observation) -> Score:
        return score_vendor(calibration, each)

    def drift(self, calibration: Calibration, each: Observation) -> float:
        return 0.0
