"""The registers that the engines' kernels take on Hopper, as their compilers counted them.

A few registers decide how many CTAs share an SM, and no formula is that exact.
"""

import functools
import gzip
import json
from pathlib import Path

import numpy as np

from gemmwise.backends.table import Bools, ConfigTable, Ints
from gemmwise.types.problem import Problem

ARCH = 90
FOLDER = Path(__file__).parent / "register_counts"
_FIELD_RANGES = (2, 1024, 1024, 1024, 16, 32)


def file_of(engine: str) -> Path:
    """For each build, rows of the fields that `tiles_of` gives and then the registers."""
    return FOLDER / f"{engine}.json.gz"


def build_of(problem: Problem, dtype: str | None, is_unsorted: bool) -> str:
    """What most sets one compiled kernel apart from another of the same tile."""
    gemm = "first" if (problem.routed_top_k or 1) > 1 else "second"
    words = dtype or "16-bit", problem.scaling, problem.scale_block, gemm, "unsorted" * is_unsorted
    return " ".join(map(str, filter(None, words)))


def tiles_of(table: ConfigTable, by_tma: Bools) -> Ints:
    return np.array([by_tma, table.tile_m, table.tile_n, table.tile_k, table.stages, table.warps])


def counted(engine: str, build: str, tiles: Ints) -> Ints:
    """0 for a tile that was never compiled."""
    if not (known := _counts(engine).get(build)):
        return np.zeros(tiles.shape[1], dtype=np.int64)
    (codes, counts), wanted = known, _codes(tiles)
    places = codes.searchsorted(wanted).clip(max=len(codes) - 1)
    found: Ints = np.where(codes[places] == wanted, counts[places], 0)
    return found


@functools.cache
def _counts(engine: str) -> dict[str, tuple[Ints, Ints]]:
    builds = json.loads(gzip.decompress(file_of(engine).read_bytes()))
    columns = {build: np.array(sorted(rows)).T for build, rows in builds.items()}
    return {build: (_codes(each[:-1]), each[-1]) for build, each in columns.items()}


def _codes(tiles: Ints) -> Ints:
    """In the tiles' order. A field past its range is clipped to a value that no tile has."""
    return np.asarray(np.ravel_multi_index(tuple(tiles), _FIELD_RANGES, mode="clip"))
