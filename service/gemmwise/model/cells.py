"""Divides a range of M into cells, each of which one priced M can stand for.

A runtime jumps where M passes a multiple of the tile's height, and changes with M's alignment in
the layouts that store M contiguously. Otherwise it grows smoothly, and at most as fast as M. So
within a cell that has no jump and one alignment, no loss grows by more than the cell's width.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import LINE_BYTES
from gemmwise.backends.table import Ints
from gemmwise.types.problem import Problem
from gemmwise.types.workloads import MAX_SPAN, Guarantee

_TILE_STEP = 16
"""Every tile's height is a multiple of it."""
_WIDEST_MARGIN = 0.02
_RELATIVE_WIDTHS = 2.0 ** np.arange(-31, 1)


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
