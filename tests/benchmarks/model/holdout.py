"""The shapes that benchmarks score on, and calibrations that never saw them."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from gemmwise import model
from gemmwise.model import Calibration
from gemmwise.model.fitting.observations import shape_hash
from gemmwise.model.fitting.training import Recipe
from gemmwise.types.problem import Problem
from tests.benchmarks.model.scratch_fit import FULL_RECIPE
from tests.benchmarks.model.sweep_files import Sweep
from tests.benchmarks.model.sweep_fits import fit_sweeps, write_calibrations

HELD_OUT_SHARE = 0.3


def is_held_out(problem: Problem) -> bool:
    """By a hash of m, n and k alone, so no precision, layout or GPU of such a shape is fitted."""
    return shape_hash(problem, "benchmark") < HELD_OUT_SHARE


def is_fitted(problem: Problem) -> bool:
    return not is_held_out(problem)


def fit_without_held_out(
    sweeps: Sequence[Sweep], recipe: Recipe = FULL_RECIPE, keep_in: Path | None = None
) -> list[Calibration]:
    """As the shipped ones are fitted. `keep_in` saves them until the timings or the code change."""
    training = [sweep.only(is_fitted) for sweep in sweeps]
    if keep_in is None:
        return fit_sweeps(training, recipe)
    folder = keep_in / _fingerprint(training, recipe)
    if not folder.is_dir():
        unfinished = folder.with_suffix(".unfinished")
        write_calibrations(fit_sweeps(training, recipe), unfinished)
        unfinished.rename(folder)
    return [Calibration.from_bytes(path.read_bytes()) for path in sorted(folder.iterdir())]


def _fingerprint(sweeps: Iterable[Sweep], recipe: Recipe) -> str:
    digest = hashlib.sha256(repr(recipe).encode())
    sources = sorted(Path(model.__file__).parent.rglob("*.py"))
    for source in (*sources, Path(__file__).with_name("scratch_fit.py")):
        digest.update(source.read_bytes())
    for each in (each for sweep in sweeps for each in sweep.observations):
        digest.update(repr((each.problem, each.gpu, each.scale, each.vendor_s)).encode())
        digest.update(each.candidates.values.tobytes() + each.runtime_s.tobytes())
    return digest.hexdigest()[:16]
