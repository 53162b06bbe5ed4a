"""Fits the engines' calibrations. Fits without each quarter of the layers give their ranges."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.model import Calibration, shipped_calibration
from gemmwise.model.calibration import shipped
from gemmwise.model.calibration.scorecard import Scorecard, judge
from gemmwise.model.fitting.observations import Observation, observe
from gemmwise.model.fitting.stages import Stages, classes_of
from gemmwise.model.fitting.training import Recipe
from tests.benchmarks.model.sweep_fits import file_name, write_calibrations
from tests.benchmarks.moe.cases import Case

FOLDS = 4
RECIPE = Recipe(
    hidden=(192, 128, 64), max_steps=48_000, max_epochs=600, rate=3e-3, decay=0.3, input_noise=0.05
)
_INT4_CYCLES = 0.55
"""The engines load each weight and its scale by themselves, at about this cost for any tile."""
_NOTE = (
    "These figures are of layers that the calibration never saw. A problem is one of a layer's two "
    "GEMMs, and only a sample of its configs was timed."
)

Observations = dict[Case, list[Observation]]


class Fits(NamedTuple):
    whole: list[Calibration]
    """One for each engine and GPU."""
    blind: dict[Case, Calibration]
    """For each case, one that never saw its layer: a whole one, if the layer is held out."""
    observations: Observations


def fit(cases: Sequence[Case], recipe: Recipe = RECIPE) -> Fits:
    observations = {case: observe(case.gpu, case.backend, [case.batch()]) for case in cases}
    fitted = {case: each for case, each in observations.items() if not case.is_held_out}

    # In turn within each kind, so that every fold has some of each.
    layers = dict.fromkeys(case.sizes for case in sorted(fitted, key=lambda c: (c.kind, c.sizes)))
    fold_of = {layer: number % FOLDS for number, layer in enumerate(layers)}
    blind = {}
    for fold in set(fold_of.values()):
        seen = {case: each for case, each in fitted.items() if fold_of[case.sizes] != fold}
        fits = _fit(seen, recipe)
        blind |= {c: shipped.nearest(fits, c.gpu, c.backend) for c in fitted if c not in seen}

    whole = []
    for each in _fit(fitted, recipe):
        own = [case for case in fitted if case.backend.name == each.backend]
        unseen = [(blind[case], launch) for case in own for launch in observations[case]]
        classes = classes_of([launch for _, launch in unseen])
        whole.append(Stages(own[0].backend).spreads(each, unseen, classes))
    for case in cases:
        nearest = shipped.nearest(whole, case.gpu, case.backend)
        if fold := blind.get(case):
            network = replace(fold.corrections[-1], spreads=nearest.corrections[-1].spreads)
            nearest = replace(fold, corrections=(network,))
        blind[case] = nearest
    return Fits(whole, blind, observations)


def _fit(observations: Observations, recipe: Recipe) -> list[Calibration]:
    """One network is fitted to both engines, and then tuned a little further to each.

    An engine's GPUs share it, so they must be of one architecture.
    """
    by_engine = defaultdict(list)
    for case, timed in observations.items():
        by_engine[case.backend] += timed
    everything = list(itertools.chain(*by_engine.values()))
    gpu, widest = everything[0].gpu, max(by_engine, key=lambda each: len(each.kernels))
    ours = shipped_calibration(gpu, find_backend(shipped.OUR_KERNELS))
    ours = replace(ours, constants={**ours.constants, "int4_cycles_per_weight": _INT4_CYCLES})
    levelled = Stages(widest).levels(shipped.nearest([ours], gpu, widest), everything)
    both = _tuned(replace(levelled, corrections=()), widest, everything, recipe)
    gentle = replace(recipe, max_steps=recipe.max_steps // 6, rate=recipe.rate / 2)
    fits = []
    for backend, timed in by_engine.items():
        own = _tuned(shipped.nearest([both], timed[0].gpu, backend), backend, timed, gentle)
        for gpu in dict.fromkeys(each.gpu for each in timed):
            classes = tuple(classes_of([each for each in timed if each.gpu == gpu]))
            fits.append(replace(own, gpu=gpu.name, classes=classes))
    return fits


def _tuned(
    base: Calibration, backend: Backend, timed: Sequence[Observation], recipe: Recipe
) -> Calibration:
    network = Stages(backend).correction(base, timed, recipe).corrections[-1]
    # cuBLAS is no rival here, and its fit would be most of the file.
    return replace(base, corrections=(network,), vendor=())


def write(fits: Fits, folder: Path = shipped.FOLDER) -> list[Path]:
    """Each calibration gets a scorecard beside it."""
    paths = write_calibrations(fits.whole, folder)
    for whole in fits.whole:
        subject = whole.gpu, whole.backend
        own = [c for c in fits.blind if c.is_recorded and (c.gpu.name, c.backend.name) == subject]
        judged = []
        for case in (case for case in own if case.is_held_out):
            for each in fits.observations[case]:
                p = each.predictor(whole).predict(case.backend, each.candidates)
                scored = judge(each.problem, p.runtime_s, each.runtime_s, p.runtime_s.argmin())
                judged.append(replace(scored, kind=f"{case.kind} experts"))
        fitted = (each for case in own if not case.is_held_out for each in case.launches)
        card = Scorecard.of(whole.revision, _NOTE, judged, fitted)
        (folder / file_name(whole, shipped.SCORECARD_SUFFIX)).write_bytes(card.to_bytes())
    return paths
