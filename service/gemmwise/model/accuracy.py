"""How far a calibration can be trusted, from the scorecards of shipped fits and of refits."""

import functools
from importlib import resources
from typing import Literal

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model import shipped
from gemmwise.model.calibration import Calibration
from gemmwise.model.features import variety
from gemmwise.model.fitting.observations import shape_lot
from gemmwise.model.fitting.selection import Lesson
from gemmwise.model.prediction import Predictor
from gemmwise.model.scorecard import Scorecard, judge
from gemmwise.types.accuracy import Accuracy, AccuracySummary
from gemmwise.types.checks import defaults_of
from gemmwise.types.problem import Problem

MAX_HELD_OUT = 1000
_SUFFIX = ".scorecard.json.gz"
_TYPICAL = Problem(1024, 4096, 4096, precision="bf16")


def accuracy(
    gpu: Gpu, backend: Backend, served: Calibration, stored: Scorecard | None = None
) -> Accuracy:
    """`stored` is what was kept with `served`, if that is a refit."""
    basis = Predictor(_TYPICAL, gpu, served).basis(backend)
    origin: Literal["shipped", "refit"] | None
    if served != shipped.shipped_calibration(gpu, backend):
        origin, card = "refit", stored
        lack = "This refit was stored with no figures that this release can read."
    else:
        card = shipped_scorecards().get(served.revision)
        origin = "shipped" if card else None
        source = "physics alone" if basis == "analytic" else "a fit to another GPU or kernel"
        lack = (
            f"The model being served has learned from no timings of {backend.name} on {gpu.name}. "
            f"It answers from {source}, and its accuracy here is unknown."
        )
    card = card or Scorecard(served.revision, lack, (), ())
    return Accuracy(
        gpu=gpu.name,
        revision=served.revision,
        basis=basis,
        origin=origin,
        top1_efficiency=card.top1_efficiency,
        runtime_error=card.runtime_error,
        held_out_problems=len(card.held_out),
        fitted_problems=len(card.fitted),
        backend=backend.name,
        note=card.note,
        held_out=card.held_out,
        fitted=card.fitted,
    )


def summary(detail: Accuracy) -> AccuracySummary:
    return AccuracySummary(**{name: getattr(detail, name) for name in defaults_of(AccuracySummary)})


def file_name(calibration: Calibration) -> str:
    return shipped.file_name(calibration).rpartition(".")[0] + _SUFFIX


@functools.cache
def shipped_scorecards() -> dict[str, Scorecard]:
    """By revision."""
    files = resources.files("gemmwise.model").joinpath(shipped.FOLDER).iterdir()
    cards = (Scorecard.from_bytes(f.read_bytes()) for f in files if f.name.endswith(_SUFFIX))
    return {card.revision: card for card in cards if card}


def score_refit(
    backend: Backend, fit: Calibration, prior: Calibration, lesson: Lesson
) -> Scorecard:
    """On its first fold. Kinds of problem that the prior still answers keep its figures."""
    first_fold = [t for t in lesson.trials if lesson.kinds and t.fit is lesson.trials[0].fit]
    # A problem that several methods timed counts once, where it has the most configs.
    trials = sorted(first_fold, key=lambda trial: len(trial.observation))
    by_problem = {trial.observation.problem: trial for trial in trials}
    unseen = [trial for p, trial in by_problem.items() if _shape(p) not in _shipped_shapes()]
    unseen.sort(key=lambda trial: shape_lot(trial.observation.problem, "score"))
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
    fitted = [each.problem for each in lesson.fitted if each.problem not in by_problem]
    if card := shipped_scorecards().get(prior.revision):
        replaced = lesson.reach.wide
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
