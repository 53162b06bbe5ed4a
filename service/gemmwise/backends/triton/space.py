"""The configs that are worth ranking or timing for a problem."""

import itertools

import numpy as np

from gemmwise.backends.table import ConfigTable
from gemmwise.backends.triton.footprint import KERNELS, count_tiles
from gemmwise.backends.triton.legality import is_legal
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem

_GRID = np.array(
    [
        (
            kernel,
            *((c, r) if swap else (r, c)),
            k,
            stages,
            8 if r * c > 16384 else 4,
            split,
            swap,
            8,
        )
        for kernel, r, c, k, stages, split, swap in itertools.product(
            range(3),
            (16, 64, 128),
            (16, 32, 64, 128, 192, 256),
            (32, 64, 128),
            (3, 5),
            (1, 4),
            (0, 1),
        )
    ]
).T


def propose(problem: Problem, gpu: Gpu) -> ConfigTable:
    table = ConfigTable(KERNELS, _GRID)
    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    return table.take(is_legal(problem, gpu, table) & ((table.split_k == 1) | (tiles < gpu.sms)))
