"""The first pick for a quantised problem, against what people run today."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from rich.console import Group, RenderableType

from gemmwise.model.calibration.scorecard import problem_class
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from gemmwise_kernels.dispatch.launch import checked_launcher, new_output
from gemmwise_kernels.measuring.check import random_inputs
from gemmwise_kernels.measuring.measurer import BaseMeasurer
from gemmwise_kernels.measuring.timer import Timer
from gemmwise_kernels.triton.device_info import cuda_device
from tests.benchmarks.kernels.quantised_rivals import rivals
from tests.benchmarks.support.reporting import new_table

OURS = "ours"
_REPEATS = 15
_HOST_LEAD = 6
_MOST_DIFFERENCE = 0.02
_SIZES = {16: "M up to 16", 512: "M up to 512", 2**31: "larger M"}


class Race(NamedTuple):
    problem: Problem
    config: Config
    seconds: dict[str, float]


def race(measurer: BaseMeasurer, problem: Problem, config: Config, vllm: Path | None) -> Race:
    """Ours is checked against float64, and each rival against ours."""
    if failures := measurer.prepare(problem, [config], with_vendor=False).failures:
        raise GemmwiseError(f"{problem}: {config}: {failures[0].failure}")
    device = cuda_device()
    operands = random_inputs(problem, new_output(problem, device))
    launcher = checked_launcher(problem, config, operands)
    launcher(operands)
    ours, calls = operands.d.float(), rivals(problem, operands, vllm)
    for name, call in calls.items():
        if not torch.dist(call().float(), ours) < _MOST_DIFFERENCE * ours.norm():
            raise GemmwiseError(f"{problem}: {name} computes something else")
    calls = {OURS: lambda: launcher(operands), **calls}
    times = Timer(device).time([(call, _HOST_LEAD) for call in calls.values()] * _REPEATS)
    medians = (statistics.median(times[place :: len(calls)]) for place in range(len(calls)))
    return Race(problem, config, dict(zip(calls, medians, strict=True)))


def render(races: Sequence[Race]) -> RenderableType:
    each = new_table("Problem", "config", "us", "rivals, us")
    speedups: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
    for problem, config, seconds in races:
        others = {name: time for name, time in seconds.items() if name != OURS}
        shown = ", ".join(f"{name} {time * 1e6:.1f}" for name, time in others.items())
        each.add_row(str(problem), str(config), f"{seconds[OURS] * 1e6:.1f}", shown)
        size = next(name for most, name in _SIZES.items() if problem.m <= most)
        for name, time in others.items():
            for part in (size, "all"):
                speedups[problem_class(problem), name, part].append(time / seconds[OURS])
    summary = new_table("Speed", "over", "at", "shapes", "geomean", "worst", "best")
    for names, values in sorted(speedups.items()):
        figures = statistics.geometric_mean(values), min(values), max(values)
        summary.add_row(*names, str(len(values)), *(f"{figure:.2f}" for figure in figures))
    return Group(each, summary)
