"""Scores answers against timings by each method. No fit has seen the shape that is scored."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unittest import mock

from rich.console import RenderableType

from gemmwise import model
from gemmwise.backends import find_backend
from gemmwise.model import scale, shipped_calibration
from gemmwise.model.answers.search import replayed
from gemmwise.model.fitting.observations import Observation, shape_hash
from gemmwise.types.problem import Problem
from tests.benchmarks.model.method_fitting import Row, fit_methods, rows_of
from tests.benchmarks.support.reporting import new_table

_FOLDS = 5
LARGE_FLOPS = 60e9
_CLEAR_LOSS = 1.05
_BACKEND = find_backend("triton")


class Score(NamedTuple):
    """Of the first pick among a problem's timed configs. Errors are logs of stated over timed."""

    efficiency: float
    lone_efficiency: float
    """Of the pick for a lone launch."""
    error: float
    is_in_range: bool
    vendor_error: float | None
    lone_error: float | None
    """Of "vs cuBLAS" in the default answer, which is for a lone launch."""
    all_error: float
    """The mean over all timed configs, which has less of their noise."""
    claims_win: bool
    over_vendor: float | None


def score(observed: Observation) -> Score:
    configs = list(observed.candidates.table)
    subject = observed.gpu, _BACKEND, shipped_calibration(observed.gpu, _BACKEND)
    answer, lone = (
        model.rank(observed.problem, *subject, candidates=configs, method=method)
        for method in (observed.scale.partition("/")[0], "profiler")
    )
    pick, best_s, vendor_s = answer.configs[0], observed.runtime_s.min(), observed.vendor_s
    seconds, (low, high) = observed.runtime_s[pick.index], pick.runtime_range_s
    (lone_s,) = (entry.runtime_s for entry in lone.configs if entry.index == pick.index)
    return Score(
        efficiency=best_s / seconds,
        lone_efficiency=best_s / observed.runtime_s[lone.configs[0].index],
        error=math.log(pick.runtime_s / seconds),
        is_in_range=low <= seconds <= high,
        vendor_error=vendor_s and math.log(answer.vendor.runtime_s / vendor_s),
        lone_error=vendor_s and math.log(lone.vendor.runtime_s / lone_s * seconds / vendor_s),
        all_error=statistics.fmean(
            math.log(each.runtime_s / observed.runtime_s[each.index]) for each in answer.configs
        ),
        claims_win=bool(vendor_s) and not answer.prefer_vendor,
        over_vendor=vendor_s and seconds / vendor_s,
    )


def cross_validated(
    observations: Sequence[Observation], further: Sequence[Row]
) -> Iterator[tuple[Observation, Score]]:
    """Each is scored under a fit to `further`, and to the observations of other shapes."""
    rows = rows_of(observations)
    for fold in range(_FOLDS):
        fits = fit_methods([*further, *(row for row in rows if _fold(row) != fold)])
        with mock.patch.object(scale, "method_fit_of", lambda gpu, fits=fits: fits[gpu.name]):
            replayed.cache_clear()  # A replay keeps the constants that it was recorded with.
            scored = [(each, score(each)) for each in observations if _fold(each) == fold]
        replayed.cache_clear()
        yield from scored


def _fold(timed: Row | Observation) -> int:
    return int(shape_hash(timed.problem, "graphs") * _FOLDS)


def _groups_of(problem: Problem) -> list[str]:
    if problem.precision != "TST" or not problem.layout.startswith("TN"):
        return ["other kinds"]
    return ["bf16, all", "bf16, large" if problem.flops > LARGE_FLOPS else "bf16, smaller"]


def benchmark_methods(
    observations: Sequence[Observation], further: Sequence[Row]
) -> RenderableType:
    groups: defaultdict[tuple[str, ...], list[Score]] = defaultdict(list)
    for observed, scored in cross_validated(observations, further):
        for part in _groups_of(observed.problem):
            groups[observed.gpu.name, observed.scale.partition("/")[0], part].append(scored)
    table = new_table(
        *("GPU", "method", "problems", "shapes", "top 1", "lone pick", "error", "bias", "range"),
        *("cuBLAS's error", "vs cuBLAS", "its bias", "of all configs", "by default"),
        *("wins claimed", "lost by 5%"),
    )
    for names, scores in sorted(groups.items()):
        table.add_row(*names, *_figures(scores))
    return table


def _bias(errors: Sequence[float]) -> str:
    """With its standard error."""
    doubt = statistics.stdev(errors) / math.sqrt(len(errors))
    return f"{math.expm1(statistics.fmean(errors)):+.1%} ({doubt:.1%})"


def _figures(scores: Sequence[Score]) -> Iterator[str]:
    mean, geomean = statistics.fmean, statistics.geometric_mean
    yield str(len(scores))
    yield f"{geomean(each.efficiency for each in scores):.3f}"
    yield f"{geomean(each.lone_efficiency for each in scores):.3f}"
    yield f"{mean(abs(math.expm1(each.error)) for each in scores):.1%}"
    yield f"{math.expm1(mean(each.error for each in scores)):+.1%}"
    yield f"{mean(each.is_in_range for each in scores):.0%}"
    if rivalled := [each for each in scores if each.over_vendor]:
        yield f"{mean(abs(math.expm1(each.vendor_error)) for each in rivalled):.1%}"
        yield f"{1 / geomean(each.over_vendor for each in rivalled):.3f}"
        yield _bias([each.vendor_error - each.error for each in rivalled])
        yield _bias([each.vendor_error - each.all_error for each in rivalled])
        yield f"{math.expm1(mean(each.lone_error for each in rivalled)):+.1%}"
        wins = [each for each in rivalled if each.claims_win]
        yield str(len(wins))
        yield str(sum(each.over_vendor > _CLEAR_LOSS for each in wins))
