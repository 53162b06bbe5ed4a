"""Scores the answers for a layer against its timings, with a fit that never saw it."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rich.table import Table

from gemmwise.model import Calibration
from gemmwise.model.answers.moe import Pair
from gemmwise.model.answers.moe_tables import tables, varied
from gemmwise.model.calibration.scorecard import CONTENDER_RATIO
from gemmwise.types.config import Config
from gemmwise.types.moe import SHORTLIST, read_engine_config
from tests.benchmarks.moe import search
from tests.benchmarks.moe.cases import Case
from tests.benchmarks.moe.layers import layer_model
from tests.benchmarks.support.reporting import new_table

_DENSE = 400
"""Configs. A batch with so many was not timed by the search, and so can test it."""


class Score(NamedTuple):
    """Speeds are shares of that of the best config that was timed, for both GEMMs together."""

    first: float
    is_timed: bool
    """Whether the first pick and the table's entries all were."""
    shortlist: float
    table: float
    default: float | None
    lead_error: float | None
    """The log of the first pick's expected lead over the default, less that of its real one."""
    error: float
    coverage: float
    searched: float | None


def score(case: Case, calibration: Calibration) -> Score:
    """As a user would ask: the model knows neither the batch's routing nor what was timed."""
    model, tokens = layer_model(case.layer, case.gpu, case.backend, calibration), case.tokens
    true_s = {config: sum(both) for config, both in case.times_s.items()}
    best_s, batch = min(true_s.values()), model.search(tokens)
    first, default = batch.table[batch.order()[0]], model.default(tokens)
    (entry,) = tables(model, [tokens]).batches
    up = read_engine_config(entry.chosen.config)
    down = read_engine_config(entry.chosen.down_config or entry.chosen.config)
    shortlist = (batch.table[row] for row in varied(batch.table, batch.runtime_s, SHORTLIST))

    lead_error = searched = None
    if first != default and {first, default} <= true_s.keys():
        expected = entry.default.runtime_s / batch.runtime_s.min()
        lead_error = np.log(expected * true_s[first] / true_s[default])
    if len(true_s) >= _DENSE:
        searched = best_s / min(map(sum, search.replay(model, tokens, case.times_s).values()))

    near = [config for config, time_s in true_s.items() if time_s <= CONTENDER_RATIO * best_s]
    priced, near_s = model.price(tokens, near), np.array([true_s[each] for each in near])
    low, high = np.transpose([priced.entry(Pair(i, i)).runtime_range_s for i in range(len(near))])
    first_s = sum(_charged_s(case, first, gemm) for gemm in (0, 1))
    return Score(
        first=best_s / first_s,
        is_timed=first in true_s and up in true_s and down in case.down_times_s,
        shortlist=best_s / min((true_s[c] for c in shortlist if c in true_s), default=first_s),
        table=best_s / (_charged_s(case, up, 0) + _charged_s(case, down, 1)),
        default=best_s / true_s[default] if default in true_s else None,
        lead_error=lead_error,
        error=np.abs(priced.runtime_s / near_s - 1).mean(),
        coverage=((low <= near_s) & (near_s <= high)).mean(),
        searched=searched,
    )


def _charged_s(case: Case, config: Config, gemm: int) -> float:
    """An untimed config is charged as the slowest of the nearest ones that were timed.

    Passing it over would flatter the model, since what a search times is mostly fast.
    """
    times_s = case.down_times_s if gemm else {}
    times_s = {each: both[gemm] for each, both in case.times_s.items()} | times_s
    if config in times_s:
        return times_s[config]
    alike = [each for each in times_s if search.tile_of(each) == search.tile_of(config)]
    return max(times_s[each] for each in alike or [*search.neighbours(config, times_s)] or times_s)


def render(scored: Sequence[tuple[Case, Score]]) -> Table:
    groups = defaultdict(list)
    for case, each in scored:
        kind = "tiny, but sorted" if case.is_stand_in else case.kind
        source = "" if case.is_recorded else " (table)"
        groups[f"{case.backend.name} on {case.gpu.name}, {kind}{source}"].append((case.layer, each))
    table = new_table(
        "held out", "layers", "batches", "untimed", "first pick", "5th pct", "worst",
        f"best of {SHORTLIST}", "table", "default", "table/default, worst", "time error",
        "in range",
    )  # fmt: skip
    for name, pairs in sorted(groups.items()):
        layers, scores = zip(*pairs, strict=True)
        of, mean = Score(*zip(*scores, strict=True)), statistics.geometric_mean
        counts = len(set(layers)), len(scores), of.is_timed.count(False)
        gains = [each.table / each.default for each in scores if each.default]
        shares = mean(of.first), np.quantile(of.first, 0.05), min(of.first), mean(of.shortlist)
        table.add_row(
            name, *map(str, counts), *(f"{each:.3f}" for each in (*shares, mean(of.table))),
            f"{mean(filter(None, of.default)):.3f}" if gains else "",
            f"{min(gains):.3f}" if gains else "",
            f"{np.mean(of.error):.1%}", f"{np.mean(of.coverage):.0%}",
        )  # fmt: skip
    return table


def remarks(scored: Sequence[tuple[Case, Score]]) -> Iterator[str]:
    if errors := [s.lead_error for case, s in scored if s.lead_error and not case.is_stand_in]:
        yield (
            f"The first pick's lead over the default is overstated by {np.mean(errors):.1%}, and "
            f"off by {np.sqrt(np.mean(np.square(errors))):.1%} as a root mean square."
        )
    if found := [each.searched for _, each in scored if each.searched]:
        yield (
            f"Replayed on {len(found)} densely timed batches, the search finds the best config in "
            f"{found.count(1)}. It reaches {statistics.geometric_mean(found):.4f}, and "
            f"{min(found):.3f} at worst."
        )
