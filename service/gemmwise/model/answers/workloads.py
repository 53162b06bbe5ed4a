"""A ranking of each of many problems, and their total time."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.evidence import evidence
from gemmwise.model.answers.measurements import TimingsOf, no_timings
from gemmwise.model.answers.search import (
    Priced,
    Search,
    Searcher,
    can_replay,
    price,
    screened,
)
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.prediction import Predictor
from gemmwise.model.replay import Replayed
from gemmwise.types.checks import whole_number
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import RankedConfig, Ranking, VendorTime
from gemmwise.types.workloads import (
    MAX_COUNT,
    Workload,
    WorkloadEntry,
    WorkloadTotals,
    located,
)

_OPTIONS = ("properties.", "constraints.", "callbacks.")
"""Errors in these fields are the whole request's, and name their problem themselves."""


def rank_workload(
    items: Sequence[tuple[Problem, int]],
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    *,
    count: int,
    timings_of: TimingsOf = no_timings,
    sustained_timings_of: TimingsOf = no_timings,
    method: str = "profiler",
    cache: str = "cold",
) -> Workload:
    """Rank each problem, and add up their best times, each as often as it repeats."""
    count = whole_number("count", count, high=MAX_COUNT)
    searcher = Searcher(gpu, backend, calibration, method, cache)
    priced: dict[Problem, _Priced] = {}
    for index, (problem, _) in enumerate(items):
        try:
            if problem not in priced:
                priced[problem] = _price(searcher, problem, count, timings_of, sustained_timings_of)
        except InputError as error:
            if error.field.startswith(_OPTIONS):
                raise
            raise located(_in_words(error, problem), f"problems[{index}]") from None
    each = [priced[problem] for problem, _ in items]
    entries = tuple(one.entry(repeat) for one, (_, repeat) in zip(each, items, strict=True))
    totals = _totals(entries, each)
    return Workload(**searcher.heading, entries=entries, totals=totals)


class _Priced(NamedTuple):
    ranking: Ranking
    energy_joules: float
    sustained: RankedConfig
    sustained_vendor: VendorTime | None

    def entry(self, repeat: int) -> WorkloadEntry:
        vendor = self.sustained_vendor
        sustained_s = self.sustained.runtime_s, vendor.runtime_s if vendor else None
        return WorkloadEntry(repeat, self.ranking, self.energy_joules, *sustained_s)


def _price_both_ways(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    scale: str,
    count: int | None,
) -> tuple[Priced, Priced, Floats]:
    """The same contenders by this method and under sustained load, and their energies."""
    predictor, measured = evidence(problem, gpu, backend, calibration, scale, ())
    candidates, _ = screened(predictor, backend, measured, count)
    priced = price(predictor, backend, candidates, measured)
    loaded = price(predictor.by_method("sustained"), backend, candidates, measured)
    return priced, loaded, predictor.energy_joules(candidates, priced.prediction.runtime_s)


replayed = Replayed(_price_both_ways)


def _price(
    searcher: Searcher,
    problem: Problem,
    count: int,
    timings_of: TimingsOf,
    sustained_timings_of: TimingsOf,
) -> _Priced:
    gpu, backend, calibration, scale = searcher.arguments
    timings = timings_of(problem)
    sustained = timings if searcher.method == "sustained" else sustained_timings_of(problem)
    if timings or sustained:
        under_load = Searcher(gpu, backend, calibration, "sustained", searcher.cache)
        search = searcher.search(problem, timings, count).required()
        loaded = under_load.search(problem, sustained, 1).required()
        (candidates, row), runtime_s = search.best_row(), search.entries[0].runtime_s
        predictor = Predictor(search.problem, gpu, calibration, scale)
        energies = predictor.energy_joules(candidates, runtime_s)
    else:
        both_ways = replayed if can_replay(backend, ()) else _price_both_ways
        lone, many, energies = both_ways(problem, *searcher.arguments, searcher.alike(count))
        search, loaded = Search(searcher, problem, lone, count), Search(searcher, problem, many, 1)
        _, row = search.best_row()
    return _Priced(search.ranking(), energies.item(row), loaded.entries[0], loaded.rivals.vendor)


def _in_words(error: InputError, problem: Problem) -> InputError:
    """With `fp8` in place of `QQTST`, except where it explains the letters, as in `fp8 (QQTST)`."""
    letters = rf"(?<!\()\b{problem.precision}\b(?!\))"
    return type(error)(error.field, re.sub(letters, problem.types.name, error.reason))


def _totals(entries: Sequence[WorkloadEntry], priced: Sequence[_Priced]) -> WorkloadTotals:
    repeats = [entry.repeat for entry in entries]

    def total(amounts: Iterable[float]) -> float:
        return math.fsum(map(operator.mul, repeats, map(float, amounts)))

    def times(rows: Iterable[tuple[float, ...]]) -> dict[str, Any]:
        sums = map(total, zip(*rows, strict=True))
        runtime_s, low, high, mixed_s, vendor_s, *vendor_range_s = sums
        has_vendor = math.isfinite(vendor_s)
        return {
            "runtime_s": runtime_s,
            "runtime_range_s": (low, high),
            "mixed_runtime_s": mixed_s,
            "vendor_runtime_s": vendor_s if has_vendor else None,
            "vendor_runtime_range_s": tuple(vendor_range_s) if has_vendor else None,
        }

    loaded = times(_times(each.sustained, each.sustained_vendor) for each in priced)
    sustained = {f"sustained_{name}": value for name, value in loaded.items()}
    return WorkloadTotals(
        **times(_times(each.ranking.configs[0], each.ranking.vendor) for each in priced),
        flops=total(entry.ranking.problem.flops for entry in entries),
        energy_joules=total(entry.energy_joules for entry in entries),
        **sustained,
    )


def _times(best: RankedConfig, vendor: VendorTime | None) -> tuple[float, ...]:
    vendor_s = vendor.runtime_s if vendor else math.inf
    vendor_range_s = (vendor and vendor.runtime_range_s) or (vendor_s, vendor_s)
    mixed_s = min(best.runtime_s, vendor_s)
    return best.runtime_s, *best.runtime_range_s, mixed_s, vendor_s, *vendor_range_s
