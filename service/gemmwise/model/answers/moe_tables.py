"""A serving engine's tables: writing one, reviewing one, and what to time for one."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gemmwise.backends.moe.backend import KERNELS
from gemmwise.backends.table import ConfigTable, Floats, Ints
from gemmwise.model.answers.moe import Batch, LayerModel, Pair, Prices
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.moe import (
    BATCH_SIZES,
    USE_TMA,
    EngineConfig,
    MoeBatch,
    MoeConfig,
    MoeReview,
    MoeTables,
    ReviewedEntry,
)
from gemmwise.types.problem import Problem

_DOUBT_IN_A_SPREAD = 0.2
"""Most of an estimate's range moves all of a batch's configs alike. This much is a config's own."""
_LEAST_DOUBT = 0.03
"""How far off a lead over the default is on held-out layers, as `moe-fit` reports it."""
_TIMING_DOUBT = 0.005
_GROUPS_OF_A_TILE = 2
"""A shortlist that is full of one tile's group sizes would miss the other tiles."""


def tables(
    model: LayerModel,
    sizes: Iterable[int],
    triton_version: str | None = None,
    device_name: str | None = None,
) -> MoeTables:
    batches = [_batch(model, tokens) for tokens in sizes]
    up, down = ({str(b.tokens): b.chosen.configs[gemm] for b in batches} for gemm in (0, 1))
    is_short = batches[0].tokens > BATCH_SIZES[0] or batches[-1].tokens < BATCH_SIZES[-1]
    notes = ["Any other batch size gets the nearest entry, however far that is."] * is_short
    notes.append(
        f"The gains are over the default. If {model.backend.title} ships a table for this layer, "
        "these take its place, so review that one or time the two."
    )
    return MoeTables(
        **model.heading({each.tokens: each.chosen for each in batches}, notes),
        files=model.backend.files(
            model.layer, device_name or model.gpu.device_name, up, down, triton_version
        ),
        variable=model.backend.variable,
        batches=tuple(batches),
        gain=statistics.geometric_mean(each.gain for each in batches),
    )


def _batch(model: LayerModel, tokens: int) -> MoeBatch:
    config, batch = model.default(tokens), model.search(tokens)
    chosen, cautious_s = best_of(model, batch)
    if rows := _rows_of(batch.table, config).tolist():
        default = batch.entry(Pair(rows[0], rows[0]))
        chosen = default if default.runtime_s <= cautious_s else chosen
    else:  # It does not run here.
        default = model.price(tokens, [config]).entry(Pair(0, 0))
    is_default = chosen.configs == default.configs
    return MoeBatch(tokens, chosen, default, default.runtime_s / chosen.runtime_s, is_default)


def best_of(model: LayerModel, batch: Batch) -> tuple[MoeConfig, float]:
    """And the time that it can be trusted to reach, which the default has to beat."""

    def fastest(up_s: Floats, down_s: Floats) -> Pair:
        if not model.backend.tunes_down:
            return Pair(*[int((up_s + down_s).argmin())] * 2)
        pairs = [_fastest_among(rows, up_s, down_s) for rows in _by_height(batch.table)]
        return min(pairs, key=lambda each: up_s[each.up] + down_s[each.down])

    leader = fastest(batch.up.expected_s, batch.down.expected_s)
    # Once the model's own pick has been timed, it has no reason to prefer anything untimed.
    is_settled = batch.up.is_measured[leader.up] and batch.down.is_measured[leader.down]

    def cautious_s(prices: Prices, row: int) -> Floats:
        # The leader's spread stands for all, so that the estimates keep their order.
        doubt = max(_DOUBT_IN_A_SPREAD * prices.spread[row], _LEAST_DOUBT)
        doubt = math.inf if is_settled else doubt
        times: Floats = prices.runtime_s * (1 + np.where(prices.is_measured, _TIMING_DOUBT, doubt))
        return times

    up_s, down_s = cautious_s(batch.up, leader.up), cautious_s(batch.down, leader.down)
    pair = fastest(up_s, down_s)
    return batch.entry(pair), up_s[pair.up] + down_s[pair.down]


def _by_height(table: ConfigTable) -> list[Ints]:
    """The GEMMs share one sort of the rows, and so one BLOCK_SIZE_M."""
    return [np.flatnonzero(table.tile_m == height) for height in np.unique(table.tile_m)]


def _fastest_among(rows: Ints, up_s: Floats, down_s: Floats) -> Pair:
    return Pair(rows.item(up_s[rows].argmin()), rows.item(down_s[rows].argmin()))


def _rows_of(table: ConfigTable, config: Config) -> Ints:
    return np.flatnonzero((table.values == ConfigTable.of(KERNELS, [config]).values).all(axis=0))


def shortlist(model: LayerModel, sizes: Iterable[int], count: int) -> dict[Problem, list[Config]]:
    """For each GEMM at each batch size: `count` configs that may win, and the default."""
    work: dict[Problem, list[Config]] = {}
    for tokens in sizes:
        batch = model.search(tokens)
        up_s, down_s = batch.up.runtime_s, batch.down.runtime_s
        with_up, with_down = up_s.copy(), down_s.copy()
        for rows in _by_height(batch.table) if model.backend.tunes_down else ():
            with_up[rows], with_down[rows] = up_s[rows].min(), down_s[rows].min()
        default = _rows_of(batch.table, model.default(tokens)).tolist()
        for problem, table, total_s in (
            (batch.launches.up, batch.up.table, up_s + with_down),
            (batch.launches.down, batch.down.table, with_up + down_s),
        ):
            rows_to_time = [*_varied(table, total_s, count), *default]
            configs = [*work.get(problem, ()), *(table[row] for row in rows_to_time)]
            work[problem] = list(dict.fromkeys(configs))
    return work


def _varied(table: ConfigTable, runtime_s: Floats, count: int) -> list[int]:
    rows: list[int] = []
    taken: Counter[tuple[int, ...]] = Counter()
    tiles = np.array([table.tile_m, table.tile_n, table.tile_k, table.stages, table.warps]).T
    for row in runtime_s.argsort(kind="stable").tolist():
        taken[tile := tuple(tiles[row])] += 1
        if taken[tile] <= _GROUPS_OF_A_TILE:
            rows.append(row)
        if len(rows) == count:
            break
    return rows


def review(
    model: LayerModel, table: Mapping[int, Any], down_table: Mapping[int, Any] | None
) -> MoeReview:
    title, notes = model.backend.title, []
    if down_table and not model.backend.tunes_down:
        notes.append(f"The second table is left out: {title} heeds one only for a TMA path.")
        down_table = None
    tables = table, down_table or table
    entries = [
        _reviewed(model, tokens, [nearest_entry(each, tokens) for each in tables])
        for tokens in sorted(table)
    ]
    shares = [each.efficiency for each in entries if each.efficiency]
    return MoeReview(
        **model.heading({each.tokens: each.best for each in entries}, notes),
        entries=tuple(entries),
        efficiency=statistics.geometric_mean(shares) if shares else None,
    )


def nearest_entry(table: Mapping[int, Any], tokens: int) -> Any:
    """As the engines choose: however far it is, and the earlier of two."""
    return table[min(table, key=lambda key: abs(key - tokens))]


def accept_entries(
    model: LayerModel, tokens: int, given: Sequence[Any]
) -> tuple[dict[int, Config], dict[int, str]]:
    """As `LayerModel.accept`, for the two GEMMs' entries. The first sets the height of both."""
    if not all(isinstance(each, Mapping) for each in given):
        return model.accept(tokens, given)
    height = {key: given[0][key] for key in given[0].keys() & {"BLOCK_SIZE_M"}}
    entries = []
    for place, each in enumerate(given):
        try:
            entries.append(
                model.backend.completed(model.layer, tokens, model.gpu, {**each, **height})
            )
        except InputError as error:
            return {}, {place: str(error)}
    return model.accept(tokens, entries)


def _reviewed(model: LayerModel, tokens: int, given: Sequence[Any]) -> ReviewedEntry:
    best, cautious_s = best_of(model, model.search(tokens))
    configs, faults = accept_entries(model, tokens, given)
    if faults:
        fault = faults.get(0) or f"for the second GEMM: {faults[1]}"
        return ReviewedEntry(tokens, best, None, None, best.config, best.down_config, fault)
    entry = model.price(tokens, [configs[0], configs[1]]).entry(Pair(0, 1))
    if entry.runtime_s <= best.runtime_s:
        return ReviewedEntry(tokens, entry, entry, 1.0)
    changes: list[EngineConfig | None] = [None, None]
    if cautious_s < entry.runtime_s:
        for gemm in range(1 + model.backend.tunes_down):
            old, new = ({USE_TMA: False} | each.configs[gemm] for each in (entry, best))
            changes[gemm] = {key: new[key] for key in new if new[key] != old[key]} or None
    return ReviewedEntry(
        tokens, best, entry, best.runtime_s / entry.runtime_s, changes[0], changes[1]
    )
