"""How far a calibration can be trusted, from the scorecards of shipped fits and of refits."""

from dataclasses import replace
from typing import Literal

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration import shipped
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.scorecard import Scorecard
from gemmwise.model.prediction import Predictor
from gemmwise.types.accuracy import Accuracy, AccuracySummary
from gemmwise.types.checks import defaults_of
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem

_TYPICAL = Problem(1024, 4096, 4096, precision="bf16")


def accuracy(
    gpu: Gpu, backend: Backend, served: Calibration, stored: Scorecard | None = None
) -> Accuracy:
    """`stored` is what was kept with `served`, if that is a refit."""
    predictor = Predictor(_TYPICAL, gpu, served)
    basis = predictor.basis(backend)
    origin: Literal["shipped", "refit"] | None
    if served != shipped.shipped_calibration(gpu, backend):
        origin, card = "refit", stored
        lack = "This refit was stored with no figures that this release can read."
    else:
        card = shipped.shipped_scorecards().get(served.revision)
        origin = "shipped" if card else None
        source = (
            "physics and other architectures"
            if basis == "analytic"
            else "a fit to another GPU or kernel"
        )
        lack = (
            f"The model being served has learned from no timings of {backend.name} on {gpu.name}. "
            f"It answers from {source}, and its accuracy here is unknown."
        )
        if served.libraries:
            lack += " The GPU's attainable speed comes from the same timings as cuBLAS's."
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
        vendor_source=predictor.vendor().source or "",
        backend=backend.name,
        note=card.note,
        held_out=card.held_out,
        fitted=card.fitted,
    )


def with_refusal(detail: Accuracy, gpu: Gpu, backend: Backend) -> Accuracy:
    """Notes that the backend cannot run on the GPU. Finding that out is too slow for a list."""
    try:
        backend.check_problem(_TYPICAL, gpu)
    except InputError as error:
        if error.field == "gpu" and not detail.origin:
            return replace(detail, note=f"There are no answers here, since {error.reason}.")
    return detail


def summary(detail: Accuracy) -> AccuracySummary:
    return AccuracySummary(**{name: getattr(detail, name) for name in defaults_of(AccuracySummary)})
