"""Scores on held-out shapes, and whether one model's are really better than another's."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.model.calibration import Calibration
from gemmwise.model.fitting.observations import Observation, shape_lot
from gemmwise.model.observed_configs import proposals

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
    return int(shape_lot(each.problem, "refit") * FOLDS)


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
