"""Scores the shipped calibrations on sweeps that they were not fitted to. It needs no GPU.

Unlike `ranking`, it judges the very files that ship, under whichever toolchain timed the sweep.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gemmwise.model import shipped_calibration
from gemmwise.model.calibration.shipped import shipped_scorecards
from gemmwise.types.errors import InputError
from tests.benchmarks.model.ranking import Report
from tests.benchmarks.model.scoring import by_class, overall, score_shapes
from tests.benchmarks.model.sweep_files import read_sweeps


def score_unseen(paths: Iterable[Path | str]) -> Iterator[Report]:
    """Each file by itself. One that holds a shape of any shipped fit is refused."""
    seen = seen_shapes()
    for path in paths:
        (sweep,) = read_sweeps([path])
        (batch,) = sweep.batches
        for problem in {timing.problem for timing in batch.timings}:
            if (problem.m, problem.n, problem.k) in seen:
                raise InputError(str(path), f"a shipped fit has seen the shape of {problem}")
        calibration = shipped_calibration(sweep.gpu, sweep.backend)
        # Only that sweep has timed a rival's picks.
        shapes = score_shapes(sweep, calibration, rivals=sweep.backend.name == "cutlass3")
        classes = by_class(shapes)
        if len(classes) > 1:
            classes.append(overall("all", shapes))
        compiler = {"cutlass3": "cutlass", "nvfuser": "nvfuser"}.get(sweep.backend.name, "triton")
        version = batch.conditions.environment.get(compiler, "unknown")
        yield Report(
            f"{sweep.backend.name} on {sweep.gpu.name}, under {compiler} {version}", classes
        )


def seen_shapes() -> set[tuple[int, int, int]]:
    """What ships is fitted to a scorecard's held-out problems too."""
    return {
        (problem.m, problem.n, problem.k)
        for card in shipped_scorecards().values()
        for problem in (*card.fitted, *(each.problem for each in card.held_out))
    }
