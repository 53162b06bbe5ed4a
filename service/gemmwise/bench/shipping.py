"""Rebuilds the calibrations that ship in the package."""

import sys
from collections.abc import Iterable
from pathlib import Path

from gemmwise.bench.sweeps import read_sweeps
from gemmwise.model import shipped
from gemmwise.model.fitting.observations import observe
from gemmwise.model.fitting.scratch_fit import FULL_RECIPE, fit_calibration
from gemmwise.model.fitting.training import Recipe

PACKAGE_FOLDER = Path(shipped.__file__).with_name(shipped.FOLDER)


def rebuild_calibrations(
    paths: Iterable[Path | str], folder: Path = PACKAGE_FOLDER, recipe: Recipe = FULL_RECIPE
) -> list[Path]:
    """Fit all shapes of the sweeps, and write one file for each GPU and backend among them.

    On one machine the same timings give the same bytes, in whatever order they come.
    """
    written = []
    for sweep in read_sweeps(paths):
        observations = observe(sweep.gpu, sweep.backend, sweep.batches)
        calibration = fit_calibration(sweep.gpu, sweep.backend, observations, recipe)
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / shipped.file_name(calibration)
        path.write_bytes(calibration.to_bytes())
        written.append(path)
    return written


if __name__ == "__main__":
    print(*rebuild_calibrations(sys.argv[1:]), sep="\n")
