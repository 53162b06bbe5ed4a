"""Adapts the shipped calibration to a store's timings, and judges the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration.calibration import Adaptation, Calibration
from gemmwise.model.calibration.observed_configs import commonest_keys
from gemmwise.model.calibration.reach import Reach, count_shapes
from gemmwise.model.calibration.scorecard import Scorecard
from gemmwise.model.calibration.shipped import shipped_calibration
from gemmwise.model.fitting.learners import ConfigLearner, Learner, VendorLearner
from gemmwise.model.fitting.observations import Observation, observe, shape_hash, with_configs
from gemmwise.model.fitting.selection import MIN_SHAPES, Selection, find_outliers, kinds_of, select
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.verdict import compare, score_refit
from gemmwise.model.uploads.admission import admit
from gemmwise.types.timing import TimingBatch

MAX_ROWS = 30_000
MAX_PROBLEMS = 2_000

_MAX_RUNTIME_ERROR = 1.0
"""A fit that is off by more on held-out shapes is no model of anything."""
_RANGE_MARGIN = 1.2
"""Users time mostly the leaders, whose errors are smaller than those of the other configs."""


@dataclass(frozen=True)
class Refit:
    calibration: Calibration
    """The one to serve: the current one, unless another is `promoted`."""
    promoted: bool
    reason: str
    scores: dict[str, float]
    scorecard: Scorecard | None = None
    """Of a promoted fit."""


def is_stale(served: Calibration, shipped: Calibration) -> bool:
    """Whether it is a refit that was built on another release's model, or by its rules."""
    built_on = served.adaptation.built_on if served.adaptation else served.revision
    return built_on != shipped.revision


def refit(
    gpu: Gpu,
    backend: Backend,
    current: Calibration,
    uploads: Sequence[TimingBatch],
    base: Calibration | None = None,
) -> Refit:
    """Fit all stored timings of one GPU, backend and kernel version, given oldest first.

    The fit starts from `base`, by default the shipped calibration, which goes on answering
    wherever the timings do not reach. `current` tells which uploads are suspect, and is kept if
    it does better than the fit on shapes that neither has seen.
    """
    prior = base or shipped_calibration(gpu, backend)
    incumbent = prior if is_stale(current, prior) else current
    admitted = admit(gpu, backend, incumbent, uploads)
    observations = _limited(observe(gpu, backend, admitted))
    start = Calibration.unfitted(gpu, backend) if prior.is_outdated else prior
    timed = with_configs(observations)
    configs = _selection(ConfigLearner(backend, start), timed, find_outliers(backend, start, timed))
    vendor = _selection(VendorLearner(start), [each for each in observations if each.vendor_s])

    shapes = count_shapes([each.problem for each in observations])
    left_out = _count(uploads) - _count(admitted)
    scores = {"shapes": float(shapes), "left_out_timings": float(left_out)}
    new, has_lost = prior, False
    if not (configs.trials or vendor.trials):
        reason = (
            f"a refit needs timings of {MIN_SHAPES} shapes or more of one kind, and has "
            f"{shapes:,} in all; measure a discovery set"
        )
    else:
        verdict = compare(backend, prior, incumbent, configs, vendor)
        scores |= verdict.scores | {"fitted_timings": float(sum(map(len, configs.fitted)))}
        if not (configs.kinds or vendor.kinds):
            reason = f"no fit clearly beats the shipped model; {verdict.figures}"
        elif (new := _adapted(backend, start, prior, configs, vendor)) == current:
            reason = "the current calibration already fits these timings"
        else:
            has_lost = verdict.has_lost
            outcome = "worse than the current calibration" if has_lost else _extent(new)
            if scores["runtime_error"] > _MAX_RUNTIME_ERROR:
                new, outcome = incumbent, "the timings contradict each other, or the model grossly"
            reason = f"{outcome}; {verdict.figures}"
    if left_out:
        reason = (
            f"{left_out:,} timings were left out, because they are suspect or later ones "
            f"supersede them; of the rest, {reason}"
        )
    if has_lost or new == current:
        return Refit(current, False, reason, scores)
    if new == prior:
        return Refit(prior, True, f"back to the shipped calibration, since {reason}", scores)
    return Refit(new, True, reason, scores, score_refit(backend, new, prior, configs))


def _count(uploads: Sequence[TimingBatch]) -> int:
    return sum(len(upload.timings) for upload in uploads)


def _limited(observations: list[Observation]) -> list[Observation]:
    kept = sorted(observations, key=lambda each: shape_hash(each.problem, "limit"))[:MAX_PROBLEMS]
    sizes = np.array([len(each) for each in kept])
    limit = int(sizes.max(initial=0))
    while np.minimum(sizes, limit).sum() > MAX_ROWS:
        limit -= 1
    return [each.thinned(limit) for each in kept]


def _selection(
    learner: Learner, observations: Sequence[Observation], outliers: Sequence[Observation] = ()
) -> Selection:
    kinds = kinds_of(learner, observations)
    return (
        select(learner, kinds, outliers) if kinds else Selection([], learner.prior, Reach(), [], [])
    )


def _adapted(
    backend: Backend, start: Calibration, prior: Calibration, configs: Selection, vendor: Selection
) -> Calibration:
    stages, fit = Stages(backend), configs.fit
    timed = [each for kind in configs.kinds for each in kind.observations]
    if timed:
        unseen = [(trial.fit, trial.observation) for trial in configs.trials]
        fit = stages.spreads(fit, unseen, classes_of(timed), _RANGE_MARGIN)
        if backend.is_custom:
            fit = replace(
                fit, observed_keys=commonest_keys(each.candidates.table for each in timed)
            )
        fit = stages.screen(fit, timed)
    # On a GPU that differs, cuBLAS does too, even where its wider range would hide that.
    timed_widely = {name.partition(":")[0] for name in vendor.reach.wide}
    classes = {*vendor.reach.classes, *timed_widely.intersection(configs.reach.classes)}
    vendor_reach = replace(vendor.reach, classes=tuple(sorted(classes)))
    return replace(
        fit,
        vendor=vendor.fit.vendor,
        vendor_offsets=vendor.fit.vendor_offsets,
        adaptation=Adaptation(start, configs.reach, vendor_reach, built_on=prior.revision),
    )


def _extent(fit: Calibration) -> str:
    assert fit.adaptation
    if fit.adaptation.configs.wide or fit.adaptation.vendor.wide:
        return "recalibrated from a well-spread set"
    return "adjusted near the timed shapes, which are too few or too alike to speak for all"
