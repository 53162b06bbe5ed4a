"""The best config of each problem against the vendor library."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Group, RenderableType

from gemmwise.model.calibration.scorecard import problem_class
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError, InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, TimingBatch
from tests.benchmarks.support.reporting import new_table

if TYPE_CHECKING:
    from gemmwise_kernels.measuring.measurer import BaseMeasurer

_REPEATS = 15
_SHOWN_WORST = 10


@dataclass(frozen=True)
class Duel:
    """Times taken after the winner was chosen, so that the luck which chose it does not count."""

    problem: Problem
    config: Config
    runtime_s: float
    vendor_s: float

    @property
    def speedup(self) -> float:
        return self.vendor_s / self.runtime_s


def time_duel(measurer: "BaseMeasurer", problem: Problem, config: Config) -> Duel | None:
    """None if PyTorch has no single call for the problem."""
    prepared = measurer.prepare(problem, [config])
    if prepared.failures:
        raise GemmwiseError(f"{problem}: {config}: {prepared.failures[0].failure}")
    if None not in prepared.calls:
        return None
    times = measurer.sample(prepared.calls, _REPEATS, alike=True)
    return Duel(problem, config, statistics.median(times[config]), statistics.median(times[None]))


def winners(sweep: TimingBatch, here: Conditions) -> dict[Problem, Config]:
    for field in ("gpu", "backend", "kernel_version"):
        if (recorded := getattr(sweep.conditions, field)) != getattr(here, field):
            raise InputError(
                "sweep", f"has {field} {recorded}, not {getattr(here, field)}; name a new file"
            )
    best: dict[Problem, tuple[float, Config]] = {}
    for timing in sweep.timings:
        if timing.config and timing.runtime_s:
            current = best.get(timing.problem)
            if current is None or timing.runtime_s < current[0]:
                best[timing.problem] = timing.runtime_s, timing.config
    return {problem: config for problem, (_, config) in best.items()}


def render(duels: Sequence[Duel]) -> RenderableType:
    classes = defaultdict(list)
    for duel in duels:
        classes[problem_class(duel.problem)].append(duel.speedup)
    summary = new_table("Speed over vendor", "shapes", "geomean", "5th pct", "worst", "best")
    for name, speedups in classes.items():
        figures = (statistics.geometric_mean(speedups), *np.percentile(speedups, [5, 0, 100]))
        summary.add_row(name, str(len(speedups)), *(f"{figure:.3f}" for figure in figures))
    worst = new_table("Worst problems", "speed", "ours, us", "vendor, us", "config")
    for duel in sorted(duels, key=lambda duel: duel.speedup)[:_SHOWN_WORST]:
        times = (f"{time * 1e6:.1f}" for time in (duel.runtime_s, duel.vendor_s))
        worst.add_row(str(duel.problem), f"{duel.speedup:.2f}", *times, str(duel.config))
    return Group(summary, worst)
