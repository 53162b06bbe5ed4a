"""The two things that a refit learns, each from its own timings: configs' times, and cuBLAS's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.model.calibration import Adaptation, Calibration
from gemmwise.model.expectations import vendor_expectation
from gemmwise.model.fitting import validation
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.training import SPARSE_RECIPE, TUNING_RECIPE
from gemmwise.model.fitting.validation import Score
from gemmwise.model.fitting.vendor_fit import fit_vendor
from gemmwise.model.reach import Reach
from gemmwise.model.suspects import Deviation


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
        return validation.score_configs(self.backend, calibration, each)

    def drift(self, calibration: Calibration, each: Observation) -> float:
        return validation.drift(self.backend, self.prior, calibration, each)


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
        return validation.score_vendor(calibration, each)

    def drift(self, calibration: Calibration, each: Observation) -> float:
        return 0.0
