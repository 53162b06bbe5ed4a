"""Scores the answers for a layer against its timings, with a fit that never saw it."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rich.table import Table

from gemmwise.model import Calibration
from gemmwise.model.answers.moe import Pair
from gemmwise.model.answers.moe_tables import best_of, shortlist, tables
from gemmwise.model.calibration.scorecard import CONTENDER_RATIO
from gemmwise.types.config import Config
from gemmwise.types.moe import SHORTLIST, MoeConfig
from tests.benchmarks.moe import search
from tests.benchmarks.moe.cases import Case
from tests.benchmarks.moe.layers import configs_of, layer_model
from tests.benchmarks.support.reporting import new_table

_MAIN_KINDS = ("16-bit", "block fp8")
_DENSE = 400
"""Configs. A batch with so many was not timed by the search, and so can test it."""


class Score(NamedTuple):
    """Speeds are shares of that of the best entry that was timed, for both GEMMs together."""

    first: float
    is_timed: bool
    """Whether the first pick and the table's entries all were."""
    among_timed: float
    """The model's favourite of the timed configs, which is kinder to it than `first`."""
    shortlist: float
    table: float
    default: float | None
    lead_error: float | None
    """The log of the first pick's expected lead over the default, less that of its real one."""
    error: float
    coverage: float


def score(case: Case, calibration: Calibration) -> Score:
    """As a user would ask: the model knows neither the batch's routing nor what was timed."""
    model, tokens = layer_model(case.layer, case.gpu, case.backend, calibration), case.tokens
    true_s = {config: sum(both) for config, both in case.times_s.items()}
    best_s, default = _fastest_s(case, *case.by_gemm), model.default(tokens)
    batch, (entry,) = model.search(tokens), tables(model, [tokens]).batches
    first, proposed = best_of(model, batch)[0], [each for each in batch.table if each in true_s]
    first_s, table_s = (_entry_s(case, each) for each in (first, entry.chosen))
    is_timed = all(
        config in case.by_gemm[gemm]
        for each in (first, entry.chosen)
        for gemm, config in enumerate(configs_of(each))
    )
    listed = shortlist(model, [tokens], SHORTLIST)

    lead_error = None
    if is_timed and default in true_s and first != entry.default:
        expected = entry.default.runtime_s / first.runtime_s
        lead_error = np.log(expected * first_s / true_s[default])

    least_s = min(true_s.values())
    near = [config for config, time_s in true_s.items() if time_s <= CONTENDER_RATIO * least_s]
    priced, near_s = model.price(tokens, near), np.array([true_s[each] for each in near])
    low, high = np.transpose([priced.entry(Pair(i, i)).runtime_range_s for i in range(len(near))])
    return Score(
        first=best_s / first_s,
        is_timed=is_timed,
        among_timed=best_s / _entry_s(case, best_of(model, model.price(tokens, proposed))[0]),
        shortlist=best_s / min(_fastest_s(case, *listed.values()), first_s),
        table=best_s / table_s,
        default=best_s / true_s[default] if default in true_s else None,
        lead_error=lead_error,
        error=np.abs(priced.runtime_s / near_s - 1).mean(),
        coverage=((low <= near_s) & (near_s <= high)).mean(),
    )


def _fastest_s(case: Case, ups: Collection[Config], downs: Collection[Config] = ()) -> float:
    """Of the timed pairs that a table of this engine can hold."""
    if not case.backend.tunes_down:
        return min((sum(case.times_s[c]) for c in ups if c in case.times_s), default=math.inf)
    up_s, down_s = case.by_gemm
    return min(
        (
            up_s[up] + down_s[down]
            for up, down in itertools.product(ups, downs or ups)
            if up.tile_m == down.tile_m and up in up_s and down in down_s
        ),
        default=math.inf,
    )


def _entry_s(case: Case, entry: MoeConfig) -> float:
    return sum(_charged_s(case, each, gemm) for gemm, each in enumerate(configs_of(entry)))


def _charged_s(case: Case, config: Config, gemm: int) -> float:
    """An untimed config is charged as the slowest of the nearest ones that were timed.

    Passing it over would flatter the model, since what a search times is mostly fast.
    """
    if config in (times_s := case.by_gemm[gemm]):
        return times_s[config]
    alike = [each for each in times_s if search.tile_of(each) == search.tile_of(config)]
    return max(times_s[each] for each in alike or [*search.neighbours(config, times_s)] or times_s)


def _groups_of(case: Case) -> Iterator[str]:
    subject = f"{case.backend.name} on {case.gpu.name}"
    if case.kind not in _MAIN_KINDS:
        yield f"{subject}, other"
        yield f"all, {case.kind}"
    else:
        yield f"{subject}, {case.kind}"
        yield f"all on {case.gpu.name}, {case.kind}"
        part = "expert parallel" if case.layer.expert_parallel > 1 else "plain"
        yield f"all, 16-bit or block fp8, {'cut blocks' if case.layer.cut_block else part}"


def render(scored: Sequence[tuple[Case, Score]]) -> Table:
    groups = defaultdict(list)
    for case, each in scored:
        for name in _groups_of(case):
            groups[name].append((case.layer, each))
    table = new_table(
        "", "layers", "batches", "untimed", "first pick", "5th pct", "worst",
        "among timed", f"best of {SHORTLIST}", "table", "default", "table/default, worst",
        "time error", "in range",
    )  # fmt: skip
    for name, pairs in sorted(groups.items()):
        layers, scores = zip(*pairs, strict=True)
        of, mean = Score(*zip(*scores, strict=True)), statistics.geometric_mean
        counts = len(set(layers)), len(scores), of.is_timed.count(False)
        gains = [each.table / each.default for each in scores if each.default]
        shares = mean(of.first), np.quantile(of.first, 0.05), min(of.first), mean(of.among_timed)
        shares += mean(of.shortlist), mean(of.table)
        table.add_row(
            name, *map(str, counts), *(f"{each:.3f}" for each in shares),
            f"{mean(filter(None, of.default)):.3f}" if gains else "",
            f"{min(gains):.3f}" if gains else "",
            f"{np.mean(of.error):.1%}", f"{np.mean(of.coverage):.0%}",
        )  # fmt: skip
    return table


def remarks(scores: Sequence[Score], cases: Sequence[Case]) -> Iterator[str]:
    if errors := [each.lead_error for each in scores if each.lead_error]:
        yield (
            f"The first pick's lead over the default is overstated by {np.mean(errors):.1%}, and "
            f"off by {np.sqrt(np.mean(np.square(errors))):.1%} as a root mean square."
        )
    if found := [_searched(case) for case in cases if len(case.times_s) >= _DENSE]:
        yield (
            f"Replayed on {len(found)} densely timed batches, the search finds the best config in "
            f"{found.count(1)}. It reaches {statistics.geometric_mean(found):.4f}, and "
            f"{min(found):.3f} at worst."
        )


def _searched(case: Case) -> float:
    model = layer_model(case.layer, case.gpu, case.backend)
    found = search.replay(model, case.tokens, case.times_s)
    return _fastest_s(case, *case.by_gemm) / _fastest_s(case, found)
