"""From a problem and a config to the kernel's arguments and grid. Needs no torch or GPU."""

import ctypes
from typing import NamedTuple

from gemmwise.backends.base import WGMMA_ROWS
from gemmwise.backends.hopper.layout import ROOM_BYTES, SLICE_COLUMNS, TILE_K, Layout
from gemmwise.backends.problems import ceil_div
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.hopper.compiling import Variant

TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64


class Scalars(NamedTuple):
    """The last fields of `Arguments` in `device/layout.cuh`, which describes them."""

    rows: int
    columns: int
    left_piece: int
    right_piece: int
    stages: int
    k_steps: int
    chunk_steps: int
    along_rows: int
    along: int
    across: int
    swizzle: int
    staging: int
    buffers: int


class Arguments(ctypes.Structure):
    _fields_ = (
        ("maps", ctypes.c_char * TENSOR_MAP_BYTES * 6),
        ("bias", ctypes.c_void_p),
        ("alpha", ctypes.c_float),
        ("scalars", ctypes.c_uint32 * len(Scalars._fields)),
    )


class Box(NamedTuple):
    """What one TMA copy moves of `a`, `b` or `d`."""

    operand: str
    lines: int
    extent: int


class Plan(NamedTuple):
    scalars: Scalars
    boxes: tuple[Box, ...]
    """For `Arguments.maps`."""
    clusters: int


def cluster_of(problem: Problem, config: Config) -> tuple[int, int, int]:
    """Along the kernel's rows, its columns and K."""
    m, n, k_steps = config.cluster_m or 1, config.cluster_n or 1, ceil_div(problem.k, TILE_K)
    splits = ceil_div(k_steps, ceil_div(k_steps, config.split_k))
    return (n, m, splits) if config.swap_operands else (m, n, splits)


def make_plan(problem: Problem, config: Config, v: Variant, clusters_at_once: int) -> Plan:
    layout = Layout(WGMMA_ROWS * v.blocks * v.groups, v.width * v.parts, v.groups * v.turns)
    cluster_rows, cluster_columns, splits = cluster_of(problem, config)
    left, right = "ba" if v.swap else "ab"
    rows, columns = (problem.n, problem.m) if v.swap else (problem.m, problem.n)
    down = ceil_div(rows, layout.rows * cluster_rows)
    over = ceil_div(columns, layout.columns * cluster_columns)
    along_rows = (config.raster == "along_m") != v.swap
    along, across = (down, over) if along_rows else (over, down)

    can_loop = splits == 1 and config.stages <= layout.most_stages(loops=True)
    loops = v.turns > 1 or (can_loop and down * over > clusters_at_once)
    staging = int(config.stages * layout.stage_bytes if loops else layout.inbox_bytes(splits))
    slices = v.blocks * ceil_div(layout.columns, SLICE_COLUMNS)
    left_piece, right_piece = layout.rows // cluster_columns, layout.columns // cluster_rows
    k_steps = ceil_div(problem.k, TILE_K)
    scalars = Scalars(
        rows=rows,
        columns=columns,
        left_piece=left_piece,
        right_piece=right_piece,
        stages=config.stages,
        k_steps=k_steps,
        chunk_steps=ceil_div(k_steps, config.split_k),
        along_rows=along_rows,
        along=along,
        across=across,
        swizzle=min(config.swizzle, across),
        staging=staging,
        buffers=min(int((ROOM_BYTES - staging) // layout.staging_bytes), slices),
    )
    last_slice = layout.columns % SLICE_COLUMNS or SLICE_COLUMNS
    boxes = (
        Box(left, left_piece, TILE_K),
        Box(left, rows % left_piece or left_piece, TILE_K),
        Box(right, right_piece, TILE_K),
        Box(right, columns % right_piece or right_piece, TILE_K),
        Box("d", WGMMA_ROWS, SLICE_COLUMNS),
        Box("d", last_slice, WGMMA_ROWS) if v.swap else Box("d", WGMMA_ROWS, last_slice),
    )
    return Plan(scalars, boxes, min(down * over, clusters_at_once) if loops else down * over)
