"""Fits calibrations to recorded sweeps: those that ship in the package, or a benchmark's."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from gemmwise.backends.base import Backend
from gemmwise.model import Calibration
from gemmwise.model.calibration import shipped
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.fitting.training import Recipe
from tests.benchmarks.model.scratch_fit import FULL_RECIPE, fit_adapted, fit_calibrations
from tests.benchmarks.model.sweep_files import Sweep


def fit_sweeps(sweeps: Iterable[Sweep], recipe: Recipe = FULL_RECIPE) -> list[Calibration]:
    """One for each. Our kernels are fitted from nothing, and other backends start from them."""
    groups: defaultdict[tuple[Backend, int], list[Observation]] = defaultdict(list)
    for sweep in sorted(sweeps, key=lambda sweep: sweep.backend.name != shipped.OUR_KERNELS):
        groups[sweep.backend, sweep.gpu.arch] += sweep.observations
    ours: list[Calibration] = []
    others: list[Calibration] = []
    for (backend, _), observations in groups.items():
        if backend.name == shipped.OUR_KERNELS:
            ours += fit_calibrations(backend, observations, recipe)
        else:
            others += fit_adapted(backend, observations, ours)
    return ours + others


def file_name(calibration: Calibration, suffix: str = shipped.SUFFIX) -> str:
    return f"{calibration.backend}-{calibration.gpu.lower()}{suffix}"


def write_calibrations(calibrations: Iterable[Calibration], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / file_name(each): each.to_bytes() for each in calibrations}
    for path, data in files.items():
        path.write_bytes(data)
    return list(files)
