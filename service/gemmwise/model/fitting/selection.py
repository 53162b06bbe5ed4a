"""Chooses what to learn by cross-validation: the simplest fit that no other clearly beats.

Timings are sorted into kinds, which are judged apart.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.features import precision_class, variety
from gemmwise.model.calibration.reach import Reach, count_shapes, is_wide, log_sizes
from gemmwise.model.fitting.learners import FOLDS, Learner, Score, fold_of, is_better
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.uploads.suspects import is_suspect
from gemmwise.native.layers import Singles

MIN_SHAPES = 8

_ALIKE = 0.2
"""Shapes this close in log sizes share one vote."""
_TYPICAL_SCATTER = 0.03
# What is known counts as this many shapes nearby, and a timing fades over this distance.
_CALIBRATED_WEIGHT, _CALIBRATED_LENGTH = 3.0, 0.7
_GUESSED_WEIGHT, _GUESSED_LENGTH = 0.3, 1.0

_LEAST_LOG_DEVIATION = math.log(2)
_TIMES_TYPICAL_DEVIATION = 5
_MOST_SHARE = 0.1
"""More than this many are no accident, but something to learn."""

_ENOUGH_HELD_OUT = 32
"""Once every kind has this many shapes held out, no further fold is fitted."""
_ENOUGH_TO_KEEP_OUT = 16
_DOUBT_OF_CALIBRATED = 2.0
"""The standard errors by which a fit must beat a calibrated model."""
_DOUBT_OF_GUESSED = 0.5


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


class Trial(NamedTuple):
    """One held-out problem, under a fit that did not see its shape."""

    observation: Observation
    fit: Calibration
    served: Calibration
    """The fit within its reach."""
    score: Score


class Selection(NamedTuple):
    kinds: list[Kind]
    """Those that gain from the fit. With none, `trials` are of the candidate that came closest."""
    fit: Calibration
    reach: Reach
    fitted: list[Observation]
    trials: list[Trial]


def select(
    learner: Learner, kinds: Sequence[Kind], outliers: Sequence[Observation] = ()
) -> Selection:
    """`outliers` are fitted, since fits are robust, but would decide any score they were in."""
    # Few shapes can move a calibrated model's level, but cannot teach it a ranking.
    steps = learner.steps(any(kind.is_wide or not kind.is_calibrated for kind in kinds))
    folds = _folds(kinds)
    trials = _cross_validated(learner, kinds, folds, steps, outliers)

    doubt = _DOUBT_OF_CALIBRATED if any(k.is_calibrated for k in kinds) else _DOUBT_OF_GUESSED
    best = 0
    for step in range(1, steps):
        if is_better(_scores(trials[step]), _scores(trials[best]), doubt):
            best = step
    gaining = [
        kind
        for kind in kinds
        if not kind.is_calibrated
        or is_better(_scores(trials[best], kind), _scores(trials[0], kind), doubt)
    ]
    # A fit is served even if it only sets ranges, but it must not be the prior itself.
    if not gaining or trials[best][0].fit is learner.prior:
        return Selection([], learner.prior, Reach(), [], trials[max(best, 1)])

    # Where the first fold is enough, it stays out for good, and lets later refits be compared.
    held_out = [kind for kind in kinds if _held_out(kind, [0]) >= _ENOUGH_TO_KEEP_OUT]
    fitted = [e for k in kinds for e in k.observations if k not in held_out or fold_of(e)]
    if len(held_out) == len(kinds):
        fit = trials[best][0].fit
    else:
        fit = _candidates(learner, fitted, best + 1)[best]
    reach = reach_of(learner, gaining, set(fitted), [k for k in held_out if k in gaining])
    own = {each for kind in gaining for each in kind.observations}
    return Selection(gaining, fit, reach, fitted, [t for t in trials[best] if t.observation in own])


def _held_out(kind: Kind, folds: Sequence[int]) -> int:
    return count_shapes([each.problem for each in kind.observations if fold_of(each) in folds])


def _folds(kinds: Sequence[Kind]) -> range:
    enough = (
        range(count)
        for count in range(1, FOLDS)
        if all(_held_out(kind, range(count)) >= _ENOUGH_HELD_OUT for kind in kinds)
    )
    return next(enough, range(FOLDS))


def _candidates(learner: Learner, fitted: Sequence[Observation], steps: int) -> list[Calibration]:
    fits = [learner.prior]
    for step in range(steps):
        fits.append(learner.fit(step, fits[-1], fitted))
    return fits[1:]


def _cross_validated(
    learner: Learner,
    kinds: Sequence[Kind],
    folds: Sequence[int],
    steps: int,
    outliers: Sequence[Observation],
) -> list[list[Trial]]:
    """By step, and then in one order of problems."""
    trials: list[list[Trial]] = [[] for _ in range(steps)]
    for fold in folds:
        fitted = [each for kind in kinds for each in kind.observations if fold_of(each) != fold]
        unseen = [
            (kind, each)
            for kind in kinds
            for each in kind.observations
            if fold_of(each) == fold and each not in outliers
        ]
        if not unseen:
            continue
        # Only a freak of the hash leaves so few, and the prior then answers for the fold.
        is_fittable = len(fitted) >= MIN_SHAPES // 4
        fits = _candidates(learner, fitted, steps) if is_fittable else [learner.prior] * steps
        reach = reach_of(learner, kinds, set(fitted))
        for step, fit in enumerate(fits):
            served = learner.within(fit, reach)
            for kind, each in unseen:
                score = learner.score(served, each)
                if step and kind.is_calibrated:
                    score = score._replace(drift=learner.drift(served, each))
                trials[step].append(Trial(each, fit, served, score))
    return trials


def _scores(trials: Sequence[Trial], kind: Kind | None = None) -> list[Score]:
    own = set(kind.observations) if kind else None
    return [trial.score for trial in trials if own is None or trial.observation in own]
