"""Chooses what to learn by cross-validation: the simplest fit that no other clearly beats."""

from collections.abc import Sequence
from typing import NamedTuple

from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.reach import Reach, count_shapes
from gemmwise.model.fitting.evidence import MIN_SHAPES, Kind, reach_of
from gemmwise.model.fitting.learners import FOLDS, Learner, Score, fold_of, is_better
from gemmwise.model.fitting.observations import Observation

_ENOUGH_HELD_OUT = 32
"""Once every kind has this many shapes held out, no further fold is fitted."""
_ENOUGH_TO_KEEP_OUT = 16
_DOUBT_OF_CALIBRATED = 2.0
"""The standard errors by which a fit must beat a calibrated model."""
_DOUBT_OF_GUESSED = 0.5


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
