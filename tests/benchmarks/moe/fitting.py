"""Fits the engines' calibrations: whole, and without each quarter of the layers."""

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
from gemmwise.model.fitting.training import TUNING_RECIPE, Recipe
from tests.benchmarks.model.sweep_fits import file_name, write_calibrations
from tests.benchmarks.moe.cases import Case

FOLDS = 4
RECIPE = replace(TUNING_RECIPE, max_steps=6000, decay=0.5)
_INT4_CYCLES = 0.55
"""The engines load each weight and its scale by themselves, at about this cost for any tile."""
_NOTE = (
    "The shipped calibration was fitted to every timed layer, so these figures are of the same fit "
    "made without a quarter of them, on those layers. A problem is one of a layer's two GEMMs, and "
    "only a sample of its configs was timed."
)
_NO_FIGURES = (
    "It was fitted to timings that do not ship. The manual's page of benchmarks has its figures "
    "on held-out layers."
)


class Fits(NamedTuple):
    whole: list[Calibration]
    """One for each engine and GPU."""
    blind: dict[Case, Calibration]
    """For each case, one that never saw its layer, under any engine, GPU or precision."""
    observations: dict[Case, list[Observation]]
    first_fold: set[Case]


def fit(cases: Sequence[Case], recipe: Recipe = RECIPE) -> Fits:
    observations = {case: observe(case.gpu, case.backend, [case.batch()]) for case in cases}

    def sizes(case: Case) -> tuple[int, ...]:
        return case.layer.hidden, case.layer.intermediate, case.layer.experts

    # In turn within each kind, so that every fold has some of each.
    layers = dict.fromkeys(map(sizes, sorted(cases, key=lambda case: (case.kind, sizes(case)))))
    fold_of = {layer: number % FOLDS for number, layer in enumerate(layers)}
    blind = {}
    for fold in set(fold_of.values()):
        seen = {case: each for case, each in observations.items() if fold_of[sizes(case)] != fold}
        fits = _fit(seen, recipe)
        blind |= {c: shipped.nearest(fits, c.gpu, c.backend) for c in cases if c not in seen}

    whole = []
    for each in _fit(observations, recipe):
        own = [case for case in cases if case.backend.name == each.backend]
        unseen = [(blind[case], launch) for case in own for launch in observations[case]]
        classes = classes_of([launch for _, launch in unseen])
        whole.append(Stages(own[0].backend).spreads(each, unseen, classes))
    for case, each in blind.items():
        spreads = shipped.nearest(whole, case.gpu, case.backend).corrections[-1].spreads
        blind[case] = replace(each, corrections=(replace(each.corrections[-1], spreads=spreads),))
    return Fits(whole, blind, observations, {c for c in cases if fold_of[sizes(c)] == 0})


def _fit(observations: dict[Case, list[Observation]], recipe: Recipe) -> list[Calibration]:
    """Our own kernels' network is tuned to both engines, and then a little further to each.

    An engine's GPUs share it, so they must be of one architecture.
    """
    by_engine = defaultdict(list)
    for case, timed in observations.items():
        by_engine[case.backend] += timed
    everything = list(itertools.chain(*by_engine.values()))
    ours = shipped_calibration(everything[0].gpu, find_backend(shipped.OUR_KERNELS))
    ours = replace(ours, constants={**ours.constants, "int4_cycles_per_weight": _INT4_CYCLES})
    both = _tuned(ours, max(by_engine, key=lambda each: len(each.kernels)), everything, recipe)
    gentle = replace(recipe, max_steps=recipe.max_steps // 4, rate=recipe.rate / 2)
    fits = []
    for backend, timed in by_engine.items():
        own = _tuned(both, backend, timed, gentle)
        for gpu in dict.fromkeys(each.gpu for each in timed):
            classes = tuple(classes_of([each for each in timed if each.gpu == gpu]))
            fits.append(replace(own, gpu=gpu.name, classes=classes))
    return fits


def _tuned(
    start: Calibration, backend: Backend, timed: Sequence[Observation], recipe: Recipe
) -> Calibration:
    stages, base = Stages(backend), shipped.nearest([start], timed[0].gpu, backend)
    if start.backend == shipped.OUR_KERNELS:
        base = stages.levels(base, timed)
    network = stages.correction(base, timed, recipe).corrections[-1]
    # cuBLAS is no rival here, and its fit would be most of the file.
    return replace(base, corrections=(network,), vendor=())


def write(fits: Fits, folder: Path = shipped.FOLDER) -> list[Path]:
    """Each calibration gets a scorecard beside it, of the recorded sweeps' first fold."""
    paths = write_calibrations(fits.whole, folder)
    for whole in fits.whole:
        subject = whole.gpu, whole.backend
        own = [c for c in fits.blind if c.is_recorded and (c.gpu.name, c.backend.name) == subject]
        judged = []
        for case in (case for case in own if case in fits.first_fold):
            for each in fits.observations[case]:
                p = each.predictor(fits.blind[case]).predict(case.backend, each.candidates)
                scored = judge(each.problem, p.runtime_s, each.runtime_s, p.runtime_s.argmin())
                judged.append(replace(scored, kind=f"{case.kind} experts"))
        fitted = (each for case in own if case not in fits.first_fold for each in case.launches)
        card = Scorecard.of(whole.revision, _NOTE if judged else _NO_FIGURES, judged, fitted)
        (folder / file_name(whole, shipped.SCORECARD_SUFFIX)).write_bytes(card.to_bytes())
    return paths
