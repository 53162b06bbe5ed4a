"""Covering a range of M with the fewest configs, and the fewest switches between them.

The range is divided into cells, each of which one priced M can stand for. A runtime jumps where M
passes a multiple of the tile's height, and changes with M's alignment in the layouts that store M
contiguously. Otherwise it grows smoothly, and at most as fast as M. So within a cell that has no
jump and one alignment, no loss grows by more than the cell's width.

A table of losses has a row for each cell and a column for each config, with infinity where the
config may not serve the cell.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import LINE_BYTES
from gemmwise.backends.table import Bools, Floats, Ints
from gemmwise.types.problem import Problem
from gemmwise.types.workloads import MAX_SPAN, Guarantee

# Not a time limit, which would let the machine's load change a pinned answer.
_MAX_NODES = 200

_TILE_STEP = 16
"""Every tile's height is a multiple of it."""
_WIDEST_MARGIN = 0.02
_RELATIVE_WIDTHS = 2.0 ** np.arange(-31, 1)


class Cover(NamedTuple):
    columns: list[int]
    minimal: bool


def smallest_cover(losses: Floats) -> Cover:
    """Every row needs a finite loss. Among covers of one size, it seeks a low total loss."""
    allowed: Bools = np.isfinite(losses)
    cover = Cover(greedy_cover(allowed), minimal=True)
    # Had one column sufficed, the greedy choice would have found it.
    if len(cover.columns) > 2:
        cover = _exact_cover(allowed, cover.columns)
    return cover._replace(columns=_improved(losses, cover.columns))


def greedy_cover(allowed: Bools) -> list[int]:
    columns: list[int] = []
    while len(allowed):
        columns.append(int(allowed.sum(axis=0).argmax()))
        allowed = allowed[~allowed[:, columns[-1]]]
    return columns


def fewest_switches(losses: Floats) -> Ints:
    """A column for each row in turn: the fewest changes, placed where they lose least."""
    change = 1 + np.where(np.isfinite(losses), losses, 0).max(axis=1).sum()
    stays = np.zeros(losses.shape, dtype=np.bool_)
    leaders = np.zeros(len(losses), dtype=np.int64)
    cost = np.zeros(losses.shape[1])
    for row, loss in enumerate(losses):
        leaders[row] = leader = cost.argmin()
        cost -= cost[leader]
        stays[row] = cost <= change
        cost = np.minimum(cost, change) + loss
    columns, column = np.zeros_like(leaders), cost.argmin()
    for row in reversed(range(len(losses))):
        columns[row] = column
        if not stays[row, column]:
            column = leaders[row]
    return columns


def _exact_cover(allowed: Bools, fallback: list[int]) -> Cover:
    from scipy.optimize import Bounds, LinearConstraint, milp

    ones = np.ones(allowed.shape[1])
    result = milp(
        ones,
        integrality=ones,
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(np.unique(allowed, axis=0).astype(np.float64), lb=1),
        options={"node_limit": _MAX_NODES},
    )
    found = fallback if result.x is None else np.flatnonzero(result.x > 0.5).tolist()
    return Cover(min(found, fallback, key=len), minimal=bool(result.success))


def _improved(losses: Floats, columns: list[int]) -> list[int]:
    """Exchange each column for the one that does best beside the others."""
    columns = list(columns)
    for place in range(len(columns)):
        others = losses[:, columns[:place] + columns[place + 1 :]].min(axis=1, initial=np.inf)
        columns[place] = int(np.minimum(losses, others[:, None]).sum(axis=0).argmin())
    return sorted(set(columns))


class Cells(NamedTuple):
    of_value: Ints
    """The cell of each M."""
    lows: Ints
    highs: Ints
    """The M that is priced."""
    guarantee: Guarantee


def divide(
    values: Ints, problem: Problem, alone: Collection[int], budget: int, max_loss: float
) -> Cells:
    """The finest cells that the budget allows, and beyond it one for each M in `alone`."""
    keys = values
    guarantee: Guarantee = "exact"
    if len(values) > budget:
        guarantee, keys = _coarse_keys(values, _alignments(values, problem), budget)
        keys = np.where(np.isin(values, list(alone)), -values, keys)
    _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
    highs = np.zeros_like(first)
    np.maximum.at(highs, cells, values)
    if (highs / values[first]).max() > 1 + max_loss:
        guarantee = "sampled"  # Even the best config may lose too much within such a cell.
    return Cells(cells, values[first], highs, guarantee)


def _alignments(values: Ints, problem: Problem) -> Ints:
    bits = [matrix.dtype.bits for matrix in (problem.a, problem.d) if not matrix.row_major]
    return np.gcd(values, LINE_BYTES * 8 // min(bits)) if bits else np.ones_like(values)


def _coarse_keys(values: Ints, alignments: Ints, budget: int) -> tuple[Guarantee, Ints]:
    def keys_for(relative_width: float, widest: int) -> Ints:
        # The octave's start sets the width, so that no cell has two widths or spans a power of 2.
        octave = np.floor(np.log2(np.maximum(values - 1, 1)))
        power = np.clip(np.floor(octave + np.log2(relative_width)), 0, np.log2(widest))
        width = 2 ** power.astype(np.int64)
        keys: Ints = -(-values // width) * width * (4 * LINE_BYTES) + alignments
        return keys

    for relative_width in _RELATIVE_WIDTHS[_RELATIVE_WIDTHS <= _WIDEST_MARGIN]:
        if len(np.unique(keys := keys_for(relative_width, _TILE_STEP))) <= budget:
            return "stepwise", keys
    for relative_width in _RELATIVE_WIDTHS:
        if len(np.unique(keys := keys_for(relative_width, MAX_SPAN))) <= budget:
            break
    return "sampled", keys
