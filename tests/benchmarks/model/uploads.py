"""Replays recorded timings as users would upload them, sound or with a fault, and scores the
answers about other shapes once the service has refitted."""

import functools
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rich.table import Table

import gemmwise
from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import Calibration, discovery_set, refit
from gemmwise.model.calibration import vendor
from gemmwise.model.calibration.reach import log_sizes
from gemmwise.model.calibration.scorecard import CONTENDER_RATIO, MAIN_CLASS, problem_class
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.model.uploads import suspects
from gemmwise.types.errors import InputError
from gemmwise.types.timing import Conditions, Timing, TimingBatch
from tests.benchmarks.model.holdout import is_held_out
from tests.benchmarks.model.sweep_files import Sweep
from tests.benchmarks.support.reporting import new_table

SIZES = (2, 5, 20, 100, 300)
SMALL = 20
"""Uploads of up to this many shapes are drawn more often, and wholly from shapes no fit saw."""

_LEADERS = 8
_OTHERS = 4
_LEAST_CONFIGS = 20
_LAUNCH_S = 5e-6
_WARM_SHARE = 0.4
"""Of its time on DRAM, what a problem that fits in L2 is taken to save when it is warm."""

Fault = Callable[[Observation, float], float]
"""What is uploaded for a problem's true time."""


def _on_an_l40s(each: Observation, time: float) -> float:
    """By the two GPUs' rooflines, since it cannot run Hopper's configs."""
    own, other = (terms_of(each.problem, gpu) for gpu in (each.gpu, find_gpu("l40s")))
    return time * vendor.baseline_s(other) / vendor.baseline_s(own)


def _on_a_relative(name: str) -> Fault:
    """By the shipped model's times for the two GPUs."""

    @functools.lru_cache(maxsize=1)
    def ratio(each: Observation) -> float:
        own, other = (gemmwise.rank(each.problem, gpu, count=1) for gpu in (each.gpu, name))
        return other.configs[0].runtime_s / own.configs[0].runtime_s

    return lambda each, time: time * ratio(each)


def _warm(each: Observation, time: float) -> float:
    s = terms_of(each.problem, each.gpu)
    saved_s = max(s.memory_s - s.arithmetic_s, 0) * (s.a_bytes + s.b_bytes <= s.l2_bytes)
    return time - _WARM_SHARE * min(saved_s, time)


CLEAN = "clean"
FAULTS: Mapping[str, Fault] = {
    CLEAN: lambda _, time: time,
    "an L40S's": _on_an_l40s,
    "an H100 PCIe's": _on_a_relative("h100_pcie"),
    "an H200's": _on_a_relative("h200"),
    "launch included": lambda _, time: time + _LAUNCH_S,
    "warm cache": _warm,
    "units, 100x": lambda _, time: 100 * time,
    "8% slower": lambda _, time: 1.08 * time,
    # The time's own digits choose one row in 16, so that a replay chooses the same.
    "outliers": lambda _, time: time * {0: 0.55, 1: 250}.get(round(time * 1e10) % 31, 1),
}


class Figures(NamedTuple):
    """Means over shapes. Errors are among the configs within 2x of their shape's best."""

    top1: float
    runtime_error: float
    bias: float
    range_coverage: float


class Outcome(NamedTuple):
    is_suspect: bool
    promoted: bool
    moved: float
    """The mean relative change in the first pick's time and cuBLAS's, whichever is larger."""
    before: Figures
    after: Figures


@dataclass(frozen=True)
class Row:
    fault: str
    shapes: int
    is_clustered: bool
    outcomes: list[Outcome]

    @property
    def top1_changes(self) -> list[float]:
        return [each.after.top1 - each.before.top1 for each in self.outcomes]

    @property
    def error_changes(self) -> list[float]:
        return [each.after.runtime_error - each.before.runtime_error for each in self.outcomes]


class _Answer(NamedTuple):
    first_s: float
    vendor_s: float
    figures: Figures


class Replay:
    """`base` must not have seen the sweep's held-out shapes. Only those are scored."""

    def __init__(self, sweep: Sweep, base: Calibration) -> None:
        self._sweep, self._base = sweep, base
        main = sweep.only(lambda problem: problem_class(problem) == MAIN_CLASS)
        timed = [each for each in main.observations if len(each) >= _LEAST_CONFIGS]
        self._unseen = [each for each in timed if is_held_out(each.problem)]
        self._seen = [each for each in timed if not is_held_out(each.problem)]
        if len(self._unseen) < 2 * SMALL:
            raise InputError("sweeps", "have too few held-out bf16 shapes; time more")
        self._before = {each: self._answer(base, each) for each in self._unseen}

    def rows(
        self,
        sizes: Sequence[int],
        small_draws: int,
        large_draws: int,
        faults: Sequence[str] = tuple(FAULTS),
    ) -> Iterator[Row]:
        for fault in faults:
            for size in sizes:
                for is_clustered in (True, False):
                    seeds = range(small_draws if size <= SMALL else large_draws)
                    outcomes = [self._drawn(FAULTS[fault], size, is_clustered, s) for s in seeds]
                    yield Row(fault, size, is_clustered, outcomes)

    def slower_gpu(self, factor: float, count: int) -> Outcome:
        """After one discovery set, on a GPU whose every time is so much longer."""
        by_problem = {each.problem: each for each in self._seen}
        subject = self._sweep.gpu, self._sweep.backend
        wanted = discovery_set(*subject, self._base, count=count, among=list(by_problem))
        pairs = {(entry.problem, entry.config) for entry in wanted}
        timings = [
            timing
            for problem in dict.fromkeys(entry.problem for entry in wanted)
            for timing in _timings(by_problem[problem], lambda _, time: factor * time)
            if timing.config is None or (problem, timing.config) in pairs
        ]
        return self._outcome(timings, self._unseen, factor)

    def _drawn(self, fault: Fault, size: int, is_clustered: bool, seed: int) -> Outcome:
        rng = random.Random(seed)
        pool = self._unseen
        if size > SMALL:
            pool = self._seen + rng.sample(pool, len(pool) // 2)
        if is_clustered:
            sizes = log_sizes([each.problem for each in pool])
            distances = np.square(sizes - sizes[rng.randrange(len(pool))]).sum(axis=1)
            chosen = [pool[row] for row in distances.argsort()[:size]]
        else:
            chosen = rng.sample(pool, min(size, len(pool)))
        timings = [t for each in chosen for t in _timings(self._tried(each, rng), fault)]
        return self._outcome(timings, [each for each in self._unseen if each not in chosen])

    def _tried(self, each: Observation, rng: random.Random) -> Observation:
        """What a user would time: the model's leaders, and a few of the rest."""
        order = each.predictor(self._base).predict(self._sweep.backend, each.candidates).modelled_s
        rows = order.argsort().tolist()
        return each.take(np.array(rows[:_LEADERS] + rng.sample(rows[_LEADERS:], _OTHERS)))

    def _outcome(
        self, timings: list[Timing], scored: list[Observation], factor: float = 1.0
    ) -> Outcome:
        gpu, backend, base = self._sweep.gpu, self._sweep.backend, self._base
        upload = TimingBatch(Conditions(gpu.name, backend.name), tuple(timings))
        [compared] = suspects.compare(gpu, backend, base, [upload])
        outcome = refit(gpu, backend, base, [upload], base)
        before = after = [
            self._before[each] if factor == 1 else self._answer(base, each, factor)
            for each in scored
        ]
        if outcome.promoted:
            after = [self._answer(outcome.calibration, each, factor) for each in scored]
        times = np.array([[answer[:2] for answer in side] for side in (before, after)])
        return Outcome(
            is_suspect=any(map(suspects.is_suspect, compared)),
            promoted=outcome.promoted,
            moved=float(np.abs(times[1] / times[0] - 1).mean(axis=0).max()),
            before=_mean(before),
            after=_mean(after),
        )

    def _answer(self, calibration: Calibration, each: Observation, factor: float = 1.0) -> _Answer:
        predictor, true_s = each.predictor(calibration), factor * each.runtime_s
        p = predictor.predict(self._sweep.backend, each.candidates)
        pick, contenders = p.modelled_s.argmin(), true_s <= CONTENDER_RATIO * true_s.min()
        ratios = (p.runtime_s / true_s)[contenders]
        figures = Figures(
            top1=true_s.min() / true_s[pick],
            runtime_error=float(np.abs(ratios - 1).mean()),
            bias=float(ratios.mean() - 1),
            range_coverage=float((np.abs(np.log(ratios)) <= p.spread[contenders]).mean()),
        )
        return _Answer(p.runtime_s[pick], predictor.vendor_s(), figures)


def _timings(each: Observation, fault: Fault) -> list[Timing]:
    pairs = [
        *zip(each.candidates.table, each.runtime_s.tolist(), strict=True),
        (None, each.vendor_s),
    ]
    return [Timing(each.problem, config, fault(each, time)) for config, time in pairs if time]


def _mean(answers: Sequence[_Answer]) -> Figures:
    top1, *others = zip(*(answer.figures for answer in answers), strict=True)
    return Figures(statistics.geometric_mean(top1), *map(statistics.fmean, others))


def render(title: str, rows: Sequence[Row]) -> Table:
    table = new_table(
        title, "shapes", "", "draws", "suspect", "promoted", "moved, mean", "worst",
        "top 1, change", "worst", "error, change", "worst", "range holds", "least",
    )  # fmt: skip
    for row in rows:
        outcomes = row.outcomes
        table.add_row(
            row.fault,
            str(row.shapes),
            "clustered" if row.is_clustered else "spread",
            str(len(outcomes)),
            str(sum(each.is_suspect for each in outcomes)),
            str(sum(each.promoted for each in outcomes)),
            f"{statistics.fmean(each.moved for each in outcomes):.1%}",
            f"{max(each.moved for each in outcomes):.1%}",
            f"{statistics.fmean(row.top1_changes):+.4f}",
            f"{min(row.top1_changes):+.4f}",
            f"{statistics.fmean(row.error_changes):+.1%}",
            f"{max(row.error_changes):+.1%}",
            f"{statistics.fmean(each.after.range_coverage for each in outcomes):.0%}",
            f"{min(each.after.range_coverage for each in outcomes):.0%}",
        )
    return table


def render_slower(factor: float, outcome: Outcome) -> Table:
    table = new_table(
        f"a GPU {factor - 1:.0%} slower", "top 1", "runtime error", "bias", "range holds"
    )
    for name, f in (("as shipped", outcome.before), ("after a discovery set", outcome.after)):
        shares = f"{f.runtime_error:.1%}", f"{f.bias:+.1%}", f"{f.range_coverage:.0%}"
        table.add_row(name, f"{f.top1:.3f}", *shares)
    return table
