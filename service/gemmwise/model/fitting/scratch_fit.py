"""Fits a calibration from nothing but timings, as the shipped ones are."""

from collections.abc import Sequence
from dataclasses import replace

from gemmwise.backends.base import Backend
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.fitting.observations import Observation, split_by_shape, with_configs
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.training import Recipe
from gemmwise.model.fitting.vendor_fit import fit_vendor

FULL_RECIPE = Recipe(
    hidden=(80, 48), max_steps=50_000, max_epochs=400, rate=6e-3, decay=0.1, input_noise=0.03
)

_RANGE_SHARE = 0.2
_REHEARSAL_STEPS_SHARE = 0.4


def fit_calibration(
    gpu: Gpu, backend: Backend, observations: Sequence[Observation], recipe: Recipe = FULL_RECIPE
) -> Calibration:
    timed = with_configs(observations)
    rehearsed, unseen = split_by_shape(timed, _RANGE_SHARE, "ranges")
    if not unseen:
        raise InputError("timings", "cover fewer than two shapes; time more of them")
    stages, classes = Stages(gpu, backend), classes_of(timed)
    physics = stages.levels(stages.constants(Calibration.unfitted(gpu, backend), timed), timed)
    physics = stages.spreads(physics, timed, classes)

    # Ranges need shapes that the network never saw, so a shorter rehearsal goes without some.
    shorter = replace(recipe, max_steps=round(recipe.max_steps * _REHEARSAL_STEPS_SHARE))
    rehearsal = stages.spreads(stages.correction(physics, rehearsed, shorter), unseen, classes)
    (correction,) = stages.correction(physics, timed, recipe).corrections
    correction = replace(correction, spreads=rehearsal.corrections[0].spreads)
    return fit_vendor(gpu, replace(physics, corrections=(correction,)), observations)
