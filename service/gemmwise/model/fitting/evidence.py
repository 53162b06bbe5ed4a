"""Sorts timings into kinds that are judged apart, and weighs them against what is known."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.features import precision_class, variety
from gemmwise.model.calibration.reach import Reach, count_shapes, is_wide, log_sizes
from gemmwise.model.fitting.learners import Learner
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.uploads.suspects import is_suspect
from gemmwise.native.layers import Singles

MIN_SHAPES = 8

_ALIKE = 0.2
"""Shapes this close in log sizes share one vote."""
_TYPICAL_SCATTER = 0.03
# What is known counts as this many shapes nearby, and a timing fades over this distance.
_CALIBRATED_WEIGHT, _CALIBRATED_LENGTH = 3.0, 0.7
_GUESSED_WEIGHT, _GUESSED_LENGTH = 0.1, 1.4

_LEAST_LOG_DEVIATION = math.log(2)
_TIMES_TYPICAL_DEVIATION = 5
_MOST_SHARE = 0.1
"""More than this many are no accident, but something to learn."""


@dataclass(frozen=True, eq=False)
class Kind:
    """One variety of problem where the prior is calibrated, or else a whole precision class."""

    observations: list[Observation]
    is_calibrated: bool
    is_wide: bool
    differs: bool
    """Whether it is so far from a calibrated prior, so widely, that the GPU itself differs."""
    scatter: float
    """How much its shapes typically disagree about the prior's error."""

    @property
    def varieties(self) -> set[str]:
        return {variety(each.problem) for each in self.observations}


def kinds_of(learner: Learner, observations: Sequence[Observation]) -> list[Kind]:
    """Without any method's timings that are too few to be judged on shapes held out."""
    groups: defaultdict[tuple[str, bool], defaultdict[str, list[Observation]]]
    groups = defaultdict(lambda: defaultdict(list))
    for each in observations:
        is_calibrated = learner.is_calibrated(each)
        name = (variety if is_calibrated else precision_class)(each.problem)
        groups[name, is_calibrated][each.scale].append(each)
    kinds = []
    for (_, is_calibrated), by_scale in sorted(groups.items()):
        if own := [each for some in by_scale.values() if _is_enough(some) for each in some]:
            deviations = list(map(learner.deviation, own))
            level = statistics.median(each.log_ratio for each in deviations)
            scatter = statistics.median(abs(each.log_ratio - level) for each in deviations)
            wide = is_wide([each.problem for each in own])
            differs = is_calibrated and wide and is_suspect(deviations)
            kinds.append(Kind(own, is_calibrated, wide, differs, scatter))
    return kinds


def reach_of(
    learner: Learner,
    kinds: Sequence[Kind],
    fitted: Collection[Observation],
    held_out: Sequence[Kind] = (),
) -> Reach:
    local: dict[str, Singles] = {}
    for kind in kinds:
        own = [each for each in kind.observations if each in fitted]
        if own and not kind.is_wide:
            local |= dict.fromkeys(sorted(kind.varieties), _rows(kind, own).astype(np.float32))
    wide = _varieties([kind for kind in kinds if kind.is_wide])
    classes = sorted({precision_class(k.observations[0].problem) for k in kinds if k.differs})
    everywhere = bool(wide) and not learner.is_measured
    return Reach(wide, local, tuple(classes), everywhere, _varieties(held_out))


def _is_enough(observations: Sequence[Observation]) -> bool:
    return count_shapes([each.problem for each in observations]) >= MIN_SHAPES


def _varieties(kinds: Sequence[Kind]) -> tuple[str, ...]:
    return tuple(sorted({name for kind in kinds for name in kind.varieties}))


def _rows(kind: Kind, observations: Sequence[Observation]) -> Floats:
    sizes = log_sizes([each.problem for each in observations])
    crowd = [np.exp(-0.5 * np.square((sizes - one) / _ALIKE).sum(axis=1)).sum() for one in sizes]
    timings = np.array([len(each) + bool(each.vendor_s) for each in observations])
    votes = timings / (timings + 1) / crowd
    if kind.is_calibrated:
        known = _CALIBRATED_WEIGHT * (1 + (kind.scatter / _TYPICAL_SCATTER) ** 2)
        length = _CALIBRATED_LENGTH
    else:
        known, length = _GUESSED_WEIGHT, _GUESSED_LENGTH
    return np.column_stack([sizes, votes / known, np.full(len(sizes), length)])


def find_outliers(
    backend: Backend, calibration: Calibration, observations: Sequence[Observation]
) -> list[Observation]:
    """The few that are far from the others of their precision class and scale."""
    groups: defaultdict[tuple[str, str], list[Observation]] = defaultdict(list)
    for each in observations:
        groups[precision_class(each.problem), each.scale].append(each)
    outliers: list[Observation] = []
    for group in groups.values():
        errors = np.array([_typical_error(backend, calibration, each) for each in group])
        deviations = np.abs(errors - np.median(errors))
        limit = max(_LEAST_LOG_DEVIATION, _TIMES_TYPICAL_DEVIATION * float(np.median(deviations)))
        furthest = np.argsort(-deviations, kind="stable")[: math.ceil(_MOST_SHARE * len(group))]
        outliers += [group[row] for row in furthest if deviations[row] > limit]
    return outliers


def _typical_error(backend: Backend, calibration: Calibration, each: Observation) -> float:
    expected_s = each.predictor(calibration).predict(backend, each.candidates).runtime_s
    return float(np.median(np.log(each.runtime_s / expected_s)))
