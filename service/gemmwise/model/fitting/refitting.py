"""Adapts the shipped calibration to a store's timings, and judges the result."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.custom import CustomBackend
from gemmwise.gpus import Gpu
from gemmwise.model.accuracy import score_refit
from gemmwise.model.calibration import Calibration
from gemmwise.model.fitting.observations import (
    Observation,
    observe,
    shape_lot,
    split_by_shape,
    with_configs,
)
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.training import FIRST_RECIPE, TUNING_RECIPE
from gemmwise.model.fitting.vendor_fit import fit_vendor
from gemmwise.model.fitting.wild import set_aside_wild
from gemmwise.model.repertoire import repertoire_of
from gemmwise.model.scorecard import Scorecard
from gemmwise.model.shipped import shipped_calibration
from gemmwise.timing import TimingBatch

MIN_SHAPES = 4
MAX_ROWS = 30_000
MAX_PROBLEMS = 2_000

_HELD_OUT_SHARE = 0.2
_MAX_LOG_REGRET = 1.0
"""So that one wrong timing, far faster than the rest, cannot decide a promotion."""
_VENDOR_WEIGHT = 0.25


@dataclass(frozen=True)
class Refit:
    calibration: Calibration
    """The new fit, promoted or not; the current one if there was too little to fit."""
    promoted: bool
    reason: str
    scores: dict[str, float]
    scorecard: Scorecard | None = None
    """Of a promoted fit."""


class _Score(NamedTuple):
    """Means over shapes, in log runtime."""

    error: float
    regret: float
    vendor_error: float

    @property
    def loss(self) -> float:
        return self.error + self.regret + _VENDOR_WEIGHT * self.vendor_error

    def named(self, prefix: str) -> dict[str, float]:
        return {
            f"{prefix}loss": self.loss,
            f"{prefix}runtime_error": math.expm1(self.error),
            f"{prefix}top1_efficiency": math.exp(-self.regret),
        }


def refit(
    gpu: Gpu,
    backend: Backend,
    current: Calibration,
    batches: Sequence[TimingBatch],
    base: Calibration | None = None,
) -> Refit:
    """Fit all stored timings of one GPU, backend and kernel version.

    `base`, by default the shipped calibration, stays as it is underneath, and `current` is only
    the one to beat. The held-out shapes are the same in every refit and never fitted, so neither
    side has seen them.
    """
    everything = observe(gpu, backend, batches)
    observations = _limited(everything)
    shapes = len({(each.problem.m, each.problem.n, each.problem.k) for each in observations})
    if shapes < MIN_SHAPES:
        reason = f"a refit needs timings of {MIN_SHAPES} shapes or more, but there are {shapes}"
        return Refit(current, False, f"{reason}; measure a discovery set", {"shapes": shapes})

    base = base or shipped_calibration(gpu, backend)
    tame, wild = set_aside_wild(backend, base, observations)
    fitted, held_out = split_by_shape(tame, _HELD_OUT_SHARE, "refit")
    # The fit is robust to them, but among few held-out shapes one would decide every range.
    fitted += [each for each in wild if shape_lot(each.problem, "refit") >= _HELD_OUT_SHARE]
    scored = [
        (_score(backend, candidate, held_out), candidate)
        for candidate in _candidates(gpu, backend, base, fitted, held_out)
    ]
    new, calibration = min(scored, key=lambda pair: pair[0].loss)
    old = _score(backend, current, held_out)
    if timed := with_configs(observations):
        if isinstance(backend, CustomBackend):
            repertoire = repertoire_of(each.lineup.table for each in timed)
            calibration = replace(calibration, repertoire=repertoire)
        calibration = Stages(backend).screen(calibration, timed)
    scores = {
        "shapes": float(shapes),
        "fitted_timings": float(sum(len(each) for each in fitted)),
        "held_out_problems": float(len(held_out)),
        **new.named(""),
        **old.named("current_"),
    }
    if calibration == current:
        return Refit(current, False, "the current calibration already fits these timings", scores)
    promoted = new.loss <= old.loss
    reason = (
        f"{'no worse' if promoted else 'worse'} on {len(held_out)} held-out problems: "
        f"runtime error {scores['runtime_error']:.1%} against "
        f"{scores['current_runtime_error']:.1%}, top-1 efficiency "
        f"{scores['top1_efficiency']:.3f} against {scores['current_top1_efficiency']:.3f}"
    )
    learned = [each.problem for each in with_configs(fitted)]
    card = score_refit(backend, calibration, everything, learned) if promoted else None
    return Refit(calibration, promoted, reason, scores, card)


def _limited(observations: list[Observation]) -> list[Observation]:
    kept = sorted(observations, key=lambda each: shape_lot(each.problem, "limit"))[:MAX_PROBLEMS]
    sizes = np.array([len(each) for each in kept])
    limit = int(sizes.max(initial=0))
    while np.minimum(sizes, limit).sum() > MAX_ROWS:
        limit -= 1
    return [each.thinned(limit) for each in kept]


def _candidates(
    gpu: Gpu,
    backend: Backend,
    base: Calibration,
    fitted: list[Observation],
    held_out: list[Observation],
) -> list[Calibration]:
    """From the simplest to the most flexible, which little or noisy data may not support."""
    if base.is_outdated:
        base = Calibration.unfitted(gpu, backend)
    base = fit_vendor(gpu, base, fitted)
    timed, unseen = with_configs(fitted), with_configs(held_out)
    if not timed:
        return [base]
    stages, classes = Stages(backend), classes_of(timed)
    candidates = [stages.levels(base, timed)]
    # A shipped correction holds only for the constants that it was trained with.
    if not base.corrections:
        candidates.append(stages.levels(stages.constants(base, timed), timed))
    if unseen:
        candidates = [stages.spreads(candidate, unseen, classes) for candidate in candidates]
        recipe = TUNING_RECIPE if base.corrections else FIRST_RECIPE
        corrected = stages.correction(candidates[-1], timed, recipe)
        candidates.append(stages.spreads(corrected, unseen, classes))
    return candidates


def _score(backend: Backend, calibration: Calibration, held_out: Sequence[Observation]) -> _Score:
    errors, regrets, vendor_errors = [], [], []
    for each in held_out:
        predictor = each.predictor(calibration)
        if len(each):
            runtimes = predictor.predict(backend, each.lineup)
            errors.append(float(np.abs(np.log(runtimes.runtime_s / each.runtime_s)).mean()))
            picked_s = each.runtime_s[runtimes.modelled_s.argmin()]
            regrets.append(min(math.log(picked_s / each.runtime_s.min()), _MAX_LOG_REGRET))
        if each.vendor_s:
            vendor_errors.append(abs(math.log(predictor.vendor_s() / each.vendor_s)))
    return _Score(*(statistics.fmean(part or [0.0]) for part in (errors, regrets, vendor_errors)))
