"""A refit's held-out figures: its scorecard, and how it compares with what it would replace."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.model.calibration.calibration import Adaptation, Calibration
from gemmwise.model.calibration.features import variety
from gemmwise.model.calibration.reach import Reach
from gemmwise.model.calibration.scorecard import Scorecard, judge
from gemmwise.model.calibration.shipped import shipped_scorecards
from gemmwise.model.fitting.learners import Score, fold_of, mean, score_configs, score_vendor
from gemmwise.model.fitting.observations import shape_hash
from gemmwise.model.fitting.selection import MIN_SHAPES, Selection, Trial
from gemmwise.types.problem import Problem

_VENDOR_WEIGHT = 0.25


class Verdict(NamedTuple):
    has_lost: bool
    figures: str
    scores: dict[str, float]


def compare(
    backend: Backend,
    prior: Calibration,
    current: Calibration,
    configs: Selection,
    vendor: Selection,
) -> Verdict:
    """With `current` on the shapes that it never saw, or with `prior` if those are too few."""
    # What gains nothing is not served, so it counts only as the reason why nothing is.
    has_gain = bool(configs.kinds or vendor.kinds)
    timed, vendors = (
        each.trials if each.kinds or not has_gain else [] for each in (configs, vendor)
    )
    seen = current.adaptation or Adaptation(prior)
    fair = _unseen(timed, seen.configs), _unseen(vendors, seen.vendor)
    rival = prior
    if has_gain and max(map(len, fair)) >= MIN_SHAPES:
        rival, (timed, vendors) = current, fair

    new, new_vendor = mean(t.score for t in timed), mean(t.score for t in vendors)
    old = mean(score_configs(backend, rival, trial.observation) for trial in timed)
    old_vendor = mean(score_vendor(rival, trial.observation) for trial in vendors)
    problems = len({trial.observation for trial in (*timed, *vendors)})
    scores = {"held_out_problems": float(problems)}
    scores |= _named("", new, new_vendor) | _named("current_", old, old_vendor)

    def against(label: str, name: str, form: str) -> str:
        return f"{label} {scores[name]:{form}} against {scores[f'current_{name}']:{form}}"

    figures = [
        *[against("runtime error", "runtime_error", ".1%")] * bool(timed),
        *[against("top-1 efficiency", "top1_efficiency", ".3f")] * bool(timed),
        *[against("cuBLAS error", "vendor_error", ".1%")] * bool(vendors),
    ]
    whose = "shipped model" if rival == prior else "current calibration"
    return Verdict(
        has_lost=rival != prior and scores["loss"] > scores["current_loss"],
        figures=f"on {problems:,} held-out problems, the fit against the {whose} has "
        + ", ".join(figures),
        scores=scores,
    )


def _unseen(trials: Sequence[Trial], reach: Reach) -> list[Trial]:
    return [
        trial
        for trial in trials
        for name in [variety(trial.observation.problem)]
        if not reach.has_timed(name) or (name in reach.held_out and not fold_of(trial.observation))
    ]


def _named(prefix: str, configs: Score, vendor: Score) -> dict[str, float]:
    return {
        f"{prefix}loss": configs.error + configs.regret + _VENDOR_WEIGHT * vendor.error,
        f"{prefix}runtime_error": math.expm1(configs.error),
        f"{prefix}top1_efficiency": math.exp(-configs.regret),
        f"{prefix}vendor_error": math.expm1(vendor.error),
    }


MAX_HELD_OUT = 1000


def score_refit(
    backend: Backend, fit: Calibration, prior: Calibration, selection: Selection
) -> Scorecard:
    """On its first fold. Kinds of problem that the prior still answers keep its figures."""
    first_fold = [
        t for t in selection.trials if selection.kinds and t.fit is selection.trials[0].fit
    ]
    # A problem that several methods timed counts once, where it has the most configs.
    trials = sorted(first_fold, key=lambda trial: len(trial.observation))
    by_problem = {trial.observation.problem: trial for trial in trials}
    unseen = [trial for p, trial in by_problem.items() if _shape(p) not in _shipped_shapes()]
    unseen.sort(key=lambda trial: shape_hash(trial.observation.problem, "score"))
    held_out = []
    for each, _, served, _ in unseen[:MAX_HELD_OUT]:
        predicted = each.predictor(served).predict(backend, each.candidates)
        pick = int(predicted.modelled_s.argmin())
        held_out.append(judge(each.problem, predicted.runtime_s, each.runtime_s, pick))
    note = (
        "Scored when the refit ran, on a fifth of the stored shapes, by the fit made without them "
        "and with no measurement laid over its estimates. The figures lean optimistic: it picked "
        "among the timed configs only, and these shapes helped to choose which fit to promote."
        if held_out
        else "No config was timed on a shape that the fit never saw, so it has no figures."
    )
    if known := len(by_problem) - len(unseen):
        note += (
            f" Held-out problems left out because the shipped model knows their shapes: {known}."
        )
    fitted = [each.problem for each in selection.fitted if each.problem not in by_problem]
    if card := shipped_scorecards().get(prior.revision):
        replaced = selection.reach.wide
        held_out += [each for each in card.held_out if variety(each.problem) not in replaced]
        fitted += [problem for problem in card.fitted if variety(problem) not in replaced]
        note += " The other problems are the shipped model's, for the kinds that were not timed."
    return Scorecard.of(fit.revision, note, held_out, fitted)


def _shape(problem: Problem) -> tuple[int, int, int]:
    return problem.m, problem.n, problem.k


@functools.cache
def _shipped_shapes() -> frozenset[tuple[int, int, int]]:
    """Of every GPU and backend, since they share what they learned."""
    return frozenset(
        _shape(problem)
        for card in shipped_scorecards().values()
        for problem in (*card.fitted, *(each.problem for each in card.held_out))
    )
