"""Configs that nvFuser 0.2.36 builds without a warning, and that gave wrong results on an H100."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gemmwise.backends.base import Rule
from gemmwise.backends.nvfuser import overrides
from gemmwise.backends.nvfuser.overrides import PERSISTENT
from gemmwise.backends.table import Bools, ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem


def miscompiled(problem: Problem, t: ConfigTable) -> Iterator[Rule]:
    g, is_persistent = t.geometry, t.is_kernel(PERSISTENT)
    yield (
        is_persistent & (t.tile_n % overrides.MATRIX_SIDE > 0),
        "nvFuser stores a tile of this width wrongly; give a tile_n that is a multiple of 16",
    )
    # Its next instruction's sums overwrite the buffer while TMA still reads it.
    yield (
        is_persistent
        & overrides.stores_by_tma(t.tile_n, g.warp_n)
        & ((g.warp_m != g.instr_m) | (g.warp_n != g.instr_n)),
        "nvFuser's stores race if a warp tile has several instructions; give it the size of one",
    )
    if problem.b.row_major:
        yield (
            ~t.is_kernel("ampere")
            & ~overrides.stores_by_tma(t.tile_n, g.warp_n)
            & (np.bitwise_count(g.warp_n) > 1),
            "nvFuser misreads a row-major B unless warp_n is tile_n, a power of two, or a multiple "
            "of 64; give one of those",
        )


def safely_stores_by_tma(split_k: Any, tile_n: Any, warp_n: Any) -> Any:
    """Where nvFuser would, except in a split, whose stores race."""
    return (split_k == 1) & overrides.stores_by_tma(tile_n, warp_n)


def unsafe_for_plugin(problem: Problem, gpu: Gpu, asked: ConfigTable) -> Bools:
    """Whether nvFuser would make a faulty kernel of each config. None is known on Ampere."""
    t = overrides.as_run(problem, gpu, asked)
    # Every CTA of a split issues the tile's TMA store, but only the last has the sum. Nothing
    # orders those stores, and a plug-in cannot turn them off.
    races = (t.split_k > 1) & overrides.stores_by_tma(t.tile_n, t.geometry.warp_n)
    unsafe: Bools = np.any([races, *(broken for broken, _ in miscompiled(problem, t))], axis=0)
    return unsafe & ~asked.is_kernel("ampere")
