"""Rebuilds what ships in the package from recorded sweeps: calibrations and their scorecards."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from gemmwise.model import Calibration
from gemmwise.model.calibration import shipped
from gemmwise.model.calibration.scorecard import Scorecard
from gemmwise.model.fitting.training import Recipe
from tests.benchmarks.model.holdout import (
    HELD_OUT_SHARE,
    fit_without_held_out,
    is_fitted,
    is_held_out,
)
from tests.benchmarks.model.scoring import score_shapes
from tests.benchmarks.model.scratch_fit import FULL_RECIPE
from tests.benchmarks.model.sweep_files import Sweep, read_sweeps
from tests.benchmarks.model.sweep_fits import file_name, fit_sweeps, write_calibrations

PACKAGE_FOLDER = shipped.FOLDER

_NOTE = (
    "The shipped calibration was fitted to every recorded shape, so these figures are of the same "
    f"fit made without {HELD_OUT_SHARE:.0%} of them, on those shapes, with no measurement laid "
    "over its estimates. Where a kind says sampled, only some configs were timed and it picked "
    "among those, which is easier."
)


def rebuild_calibrations(
    paths: Iterable[Path | str], folder: Path = PACKAGE_FOLDER, recipe: Recipe = FULL_RECIPE
) -> list[Path]:
    """Fit all shapes of the sweeps, and write one calibration for each GPU and backend among them.

    Each gets a scorecard beside it. On one machine the same timings give the same bytes, in
    whatever order they come.
    """
    sweeps = read_sweeps(paths)
    whole = fit_sweeps(sweeps, recipe)
    write_scorecards(sweeps, whole, fit_without_held_out(sweeps, recipe), folder)
    return write_calibrations(whole, folder)


def write_scorecards(
    sweeps: Sequence[Sweep],
    whole: Sequence[Calibration],
    blind: Sequence[Calibration],
    folder: Path,
) -> None:
    """Score the `blind` fits, which never saw the held-out shapes, for the `whole` ones."""
    folder.mkdir(parents=True, exist_ok=True)
    for sweep in sweeps:
        served, scored = (
            shipped.nearest(fits, sweep.gpu, sweep.backend) for fits in (whole, blind)
        )
        held_out = [
            dataclasses.replace(each.judged, kind=each.judged.kind + " (sampled)" * each.sampled)
            for each in score_shapes(sweep.only(is_held_out), scored, rivals=False)
        ]
        timed = {t.problem for b in sweep.batches for t in b.timings if t.config and t.runtime_s}
        card = Scorecard.of(served.revision, _NOTE, held_out, filter(is_fitted, timed))
        (folder / file_name(served, shipped.SCORECARD_SUFFIX)).write_bytes(card.to_bytes())
