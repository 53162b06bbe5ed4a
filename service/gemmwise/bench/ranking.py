"""Scores the model's rankings on shapes that it never saw. It needs recorded sweeps, but no GPU.

Efficiency is the best time measured for a shape, over the measured time of the model's pick.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Group, RenderableType

from gemmwise.bench.reporting import MAIN_CLASS, new_table, problem_class
from gemmwise.bench.sweeps import Sweep, read_sweeps
from gemmwise.errors import InputError
from gemmwise.model import Calibration, rank
from gemmwise.model.fitting.observations import observe, shape_lot
from gemmwise.model.fitting.scratch_fit import FULL_RECIPE, fit_calibration
from gemmwise.model.fitting.stages import CONTENDER_RATIO
from gemmwise.model.fitting.training import Recipe
from gemmwise.model.measurements import Measurements, summarise
from gemmwise.problem import Problem
from gemmwise.timing import Timing

HELD_OUT_SHARE = 0.3

_WHOLE_SPACE_SHARE = 0.95
"""Outside the main class, a shape with fewer of its proposed configs timed counts as a sample."""


@dataclass(frozen=True)
class ClassScore:
    """One class of problem. Efficiencies are geometric means over its held-out shapes."""

    name: str
    shapes: int
    configs_per_shape: float
    sampled_shapes: int
    """Shapes ranked only among their timed configs, since the sweep timed just a sample."""
    untimed_picks: int
    """First picks that have no time. They are scored as the first pick that has one."""
    top1: float
    top1_fifth_percentile: float
    best_of_3: float
    best_of_8: float
    physics_top1: float
    runtime_error: float
    """Mean relative error among the configs within 2x of their shape's best."""
    top1_bias: float
    """Predicted over measured time of the first pick, less 1: the figure that users quote."""
    range_coverage: float
    """The share of those configs whose time lies in their 90% range."""
    vendor_error: float | None


@dataclass(frozen=True)
class RankingReport:
    gpu: str
    backend: str
    training_problems: int
    training_timings: int
    classes: tuple[ClassScore, ...]


@dataclass(frozen=True)
class _ShapeScore:
    configs: int
    sampled: bool
    untimed_pick: bool
    efficiencies: list[float]
    """Of the timed configs, in the model's order."""
    physics_top1: float
    runtime_error: float
    top1_ratio: float
    range_coverage: float
    vendor_error: float | None


def is_held_out(problem: Problem) -> bool:
    """By a hash of m, n and k alone, so no precision or layout of a held-out shape is fitted."""
    return shape_lot(problem, "benchmark") < HELD_OUT_SHARE


def benchmark_ranking(
    paths: Iterable[Path | str], recipe: Recipe = FULL_RECIPE
) -> list[RankingReport]:
    """For each GPU and backend, fit the training shapes from scratch and score the others."""
    reports = []
    for sweep in read_sweeps(paths):
        observations = observe(sweep.gpu, sweep.backend, sweep.batches)
        training = [each for each in observations if not is_held_out(each.problem)]
        calibration = fit_calibration(sweep.gpu, sweep.backend, training, recipe)
        reports.append(
            RankingReport(
                gpu=sweep.gpu.name,
                backend=sweep.backend.name,
                training_problems=len(training),
                training_timings=sum(len(each.table) for each in training),
                classes=score_held_out(sweep, calibration),
            )
        )
    return reports


def score_held_out(sweep: Sweep, calibration: Calibration) -> tuple[ClassScore, ...]:
    """Score a calibration that was not fitted to the sweep's held-out shapes."""
    timings: defaultdict[tuple[Problem, str, str], list[Timing]] = defaultdict(list)
    for batch in sweep.batches:
        for timing in batch.timings:
            timings[timing.problem, batch.conditions.method, batch.conditions.cache].append(timing)
    physics = replace(calibration, corrections=(), kernel_factors={})
    classes: defaultdict[str, list[_ShapeScore]] = defaultdict(list)
    for (problem, method, cache), rows in timings.items():
        if is_held_out(problem) and (measured := summarise(rows)).configs:
            score = _score_shape(sweep, calibration, physics, problem, method, cache, measured)
            classes[problem_class(problem)].append(score)
    if not classes:
        raise InputError("sweeps", f"hold no held-out shape for {sweep.gpu.name}; time more shapes")
    names = sorted(classes, key=lambda name: (name != MAIN_CLASS, name))
    return tuple(_score_class(name, classes[name]) for name in names)


def render_ranking(reports: Sequence[RankingReport]) -> RenderableType:
    return Group(*(part for report in reports for part in _rendered(report)))


def _score_shape(
    sweep: Sweep,
    calibration: Calibration,
    physics: Calibration,
    problem: Problem,
    method: str,
    cache: str,
    measured: Measurements,
) -> _ShapeScore:
    ranked = partial(rank, problem, sweep.gpu, sweep.backend, method=method, cache=cache)
    times = {config: measurement.runtime_s for config, measurement in measured.configs.items()}
    best_s = min(times.values())

    proposed = ranked(calibration, count=None)
    tried = [e.config in times or e.config in measured.failures for e in proposed.configs]
    is_sample = problem_class(problem) != MAIN_CLASS and np.mean(tried) < _WHOLE_SPACE_SHARE
    timed = ranked(calibration, candidates=list(times))
    picks = (timed if is_sample else proposed).configs
    physics_picks = ranked(physics, count=None, candidates=list(times) if is_sample else None)
    efficiencies, physics_efficiencies = (
        [best_s / times[entry.config] for entry in entries if entry.config in times]
        for entries in (picks, physics_picks.configs)
    )
    if not efficiencies:
        raise InputError("sweeps", f"time none of the configs ranked for {problem}; measure again")

    limit_s = CONTENDER_RATIO * min(times[entry.config] for entry in timed.configs)
    contenders = [(e, times[e.config]) for e in timed.configs if times[e.config] <= limit_s]
    return _ShapeScore(
        configs=len(times),
        sampled=bool(is_sample),
        untimed_pick=picks[0].config not in times,
        efficiencies=efficiencies,
        physics_top1=physics_efficiencies[0],
        runtime_error=statistics.fmean(abs(e.runtime_s / time - 1) for e, time in contenders),
        top1_ratio=timed.configs[0].runtime_s / times[timed.configs[0].config],
        range_coverage=statistics.fmean(
            e.runtime_range_s[0] <= time <= e.runtime_range_s[1] for e, time in contenders
        ),
        vendor_error=abs(proposed.vendor.runtime_s / measured.vendor.runtime_s - 1)
        if proposed.vendor and measured.vendor
        else None,
    )


def _score_class(name: str, shapes: Sequence[_ShapeScore]) -> ClassScore:
    def best_of(count: int) -> list[float]:
        return [max(shape.efficiencies[:count]) for shape in shapes]

    vendor_errors = [shape.vendor_error for shape in shapes if shape.vendor_error is not None]
    return ClassScore(
        name=name,
        shapes=len(shapes),
        configs_per_shape=statistics.fmean(shape.configs for shape in shapes),
        sampled_shapes=sum(shape.sampled for shape in shapes),
        untimed_picks=sum(shape.untimed_pick for shape in shapes),
        top1=statistics.geometric_mean(best_of(1)),
        top1_fifth_percentile=float(np.percentile(best_of(1), 5)),
        best_of_3=statistics.geometric_mean(best_of(3)),
        best_of_8=statistics.geometric_mean(best_of(8)),
        physics_top1=statistics.geometric_mean(shape.physics_top1 for shape in shapes),
        runtime_error=statistics.fmean(shape.runtime_error for shape in shapes),
        top1_bias=statistics.geometric_mean(shape.top1_ratio for shape in shapes) - 1,
        range_coverage=statistics.fmean(shape.range_coverage for shape in shapes),
        vendor_error=statistics.fmean(vendor_errors) if vendor_errors else None,
    )


def _rendered(report: RankingReport) -> list[RenderableType]:
    efficiency = new_table(
        "Efficiency", "shapes", "configs", "top 1", "its 5th pct", "best of 3", "best of 8",
        "physics top 1",
    )  # fmt: skip
    accuracy = new_table(
        "Accuracy", "runtime error", "top 1 bias", "90% range holds", "vendor error"
    )
    notes = []
    for c in report.classes:
        figures = (c.top1, c.top1_fifth_percentile, c.best_of_3, c.best_of_8, c.physics_top1)
        efficiency.add_row(
            c.name + "*" * bool(c.sampled_shapes),
            str(c.shapes),
            f"{c.configs_per_shape:.0f}",
            *(f"{figure:.3f}" for figure in figures),
        )
        vendor = "-" if c.vendor_error is None else f"{c.vendor_error:.1%}"
        accuracy.add_row(
            c.name,
            f"{c.runtime_error:.1%}",
            f"{c.top1_bias:+.1%}",
            f"{c.range_coverage:.0%}",
            vendor,
        )
        if c.untimed_picks:
            notes.append(
                f"{c.name}: {c.untimed_picks} of {c.shapes} first picks have no time, "
                "and are scored as the first pick that has one."
            )
    if not notes:
        notes.append("Every first pick was timed.")
    if any(c.sampled_shapes for c in report.classes):
        notes.append("* The sweep timed a sample of the configs; the model ranked only those.")
    title = (
        f"{report.backend} on {report.gpu}: held-out shapes, after fitting "
        f"{report.training_timings:,} timings of {report.training_problems:,} other problems"
    )
    return [title, efficiency, accuracy, *notes]
