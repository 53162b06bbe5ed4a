"""A refit's held-out figures, beside those of the calibration that it would replace."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.model.calibration import Adaptation, Calibration
from gemmwise.model.features import variety
from gemmwise.model.fitting.evidence import MIN_SHAPES
from gemmwise.model.fitting.selection import Lesson, Trial
from gemmwise.model.fitting.validation import Score, fold_of, mean, score_configs, score_vendor
from gemmwise.model.reach import Reach

_VENDOR_WEIGHT = 0.25


class Verdict(NamedTuple):
    has_lost: bool
    figures: str
    scores: dict[str, float]


def compare(
    backend: Backend, prior: Calibration, current: Calibration, configs: Lesson, vendor: Lesson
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
