"""Fits calibrations from nothing but timings, as the shipped ones are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.correction import Correction
from gemmwise.model.calibration.shipped import OUR_KERNELS, nearest
from gemmwise.model.fitting.observations import (
    Observation,
    shape_hash,
    with_configs,
)
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.training import FIRST_RECIPE, TUNING_RECIPE, Recipe
from gemmwise.model.fitting.vendor_fit import fit_vendor
from gemmwise.types.errors import InputError

FULL_RECIPE = Recipe(
    hidden=(128, 64, 48), max_steps=320_000, max_epochs=400, rate=6e-3, decay=0.06, input_noise=0.02
)
RETRAINING_RECIPE = Recipe(
    hidden=(), max_steps=16_000, max_epochs=1000, rate=4e-3, decay=0.5, input_noise=0.12
)
"""For our kernels' network on CUDA C++ ones. It knows the GPU, so it beats a new network."""
_IN_A_HURRY = "cutlass3"
"""It keeps a small network, which answers a fifth sooner and picks a little worse."""
_SMALL_RECIPE = replace(FIRST_RECIPE, max_steps=40_000)

_RANGE_SHARE = 0.2
_REHEARSAL_STEPS_SHARE = 0.25


def fit_calibrations(
    backend: Backend, observations: Sequence[Observation], recipe: Recipe = FULL_RECIPE
) -> list[Calibration]:
    """One for each GPU among the observations, which must all be of one architecture.

    They share their constants and network, so that each GPU gains from the others' timings.
    """
    timed, stages = _timed(observations), Stages(backend)
    shared = _from_physics(stages, Calibration.unfitted(timed[0].gpu, backend), timed, recipe)
    return [fit_vendor(gpu, own, observations) for gpu, own in _for_each_gpu(shared, timed)]


def fit_adapted(
    backend: Backend, observations: Sequence[Observation], like: Sequence[Calibration]
) -> list[Calibration]:
    """Likewise, but from the model of `like` kernels, tuning their network."""
    timed, stages = _timed(observations), Stages(backend)
    base = nearest(like, timed[0].gpu, backend)
    if base.corrections:
        shared = _corrected(stages, stages.levels(base, timed), timed, TUNING_RECIPE)
    elif backend.name == _IN_A_HURRY:
        shared = _from_physics(stages, base, timed, _SMALL_RECIPE)
    else:
        start = nearest(like, timed[0].gpu, find_backend(OUR_KERNELS)).corrections
        shared = _from_physics(stages, base, timed, RETRAINING_RECIPE, start)
    return [
        replace(own, vendor=nearest(like, gpu, backend).vendor)
        for gpu, own in _for_each_gpu(shared, timed)
    ]


def _for_each_gpu(
    shared: Calibration, timed: Sequence[Observation]
) -> Iterator[tuple[Gpu, Calibration]]:
    for gpu in dict.fromkeys(each.gpu for each in timed):
        classes = classes_of([each for each in timed if each.gpu == gpu])
        yield gpu, replace(shared, gpu=gpu.name, classes=tuple(classes))


def _timed(observations: Sequence[Observation]) -> list[Observation]:
    timed = with_configs(observations)
    if len({shape_hash(each.problem, "ranges") for each in timed}) < 2:
        raise InputError("timings", "cover fewer than two shapes; time more of them")
    return timed


def _from_physics(
    stages: Stages,
    base: Calibration,
    timed: Sequence[Observation],
    recipe: Recipe,
    start: tuple[Correction, ...] = (),
) -> Calibration:
    physics = stages.levels(stages.constants(base, timed), timed)
    physics = stages.spreads(physics, [(physics, each) for each in timed], classes_of(timed))
    return _corrected(stages, replace(physics, corrections=start), timed, recipe)


def _corrected(
    stages: Stages, base: Calibration, timed: Sequence[Observation], recipe: Recipe
) -> Calibration:
    # Ranges need shapes that the network never saw, so a shorter rehearsal goes without some.
    rehearsed, unseen = split_by_shape(timed, _RANGE_SHARE, "ranges")
    shorter = replace(recipe, max_steps=round(recipe.max_steps * _REHEARSAL_STEPS_SHARE))
    rehearsal = stages.correction(base, rehearsed, shorter)
    rehearsal = stages.spreads(rehearsal, [(rehearsal, each) for each in unseen], classes_of(timed))
    last = stages.correction(base, timed, recipe).corrections[-1]
    last = replace(last, spreads=rehearsal.corrections[-1].spreads)
    return stages.screen(replace(base, corrections=(last,)), timed)


def split_by_shape(
    observations: Sequence[Observation], share: float, purpose: str
) -> tuple[list[Observation], list[Observation]]:
    """Those to fit, and about `share` held out. With two shapes or more, neither part is empty."""
    hashes = [shape_hash(each.problem, purpose) for each in observations]
    distinct = sorted(set(hashes))
    cut = min(max(share, distinct[1]), distinct[-1]) if len(distinct) > 1 else 0.0
    return (
        [each for each, number in zip(observations, hashes, strict=True) if number >= cut],
        [each for each, number in zip(observations, hashes, strict=True) if number < cut],
    )
