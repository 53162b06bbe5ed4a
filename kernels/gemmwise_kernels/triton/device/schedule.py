"""From a tile's number to its place in D and its range of k."""

from collections import namedtuple

import triton
import triton.language as tl

from gemmwise_kernels.triton.device.memory import Window

Grid = namedtuple("Grid", "m n tiles_m tiles_n swizzle")
Groups = namedtuple("Groups", "starts ends first_tiles end_tiles")


@triton.jit
def _swizzled(tile, tiles_m, tiles_n, swizzle):
    """Walk down bands of `swizzle` tile rows, so that neighbours share operands in L2."""
    band_rows = tl.minimum(swizzle, tiles_m).to(tl.uint32)
    band_tiles = band_rows * tiles_n.to(tl.uint32)
    band = tl.cast(tile, tl.uint32) // band_tiles
    within = tl.cast(tile, tl.uint32) - band * band_tiles
    height = tl.minimum(tiles_m.to(tl.uint32) - band * band_rows, band_rows)
    column = within // height
    return (band * band_rows + within - column * height).to(tl.int32), column.to(tl.int32)


@triton.jit
def locate(tile, grid, tile_m, tile_n, BATCHED: tl.constexpr):
    batch = tl.zeros((), tl.int32)
    if BATCHED:
        batch = tile // (grid.tiles_m * grid.tiles_n)
        tile -= batch * grid.tiles_m * grid.tiles_n
    row, column = _swizzled(tile, grid.tiles_m, grid.tiles_n, grid.swizzle)
    return Window(batch, row * tile_m, grid.m, column * tile_n, grid.n)


@triton.jit
def group_bounds(offsets, group, count, size):
    """Offsets come from the GPU unchecked, so clamp them to keep every access in bounds."""
    start = tl.load(offsets + group - 1, (group > 0) & (group < count), other=0)
    end = tl.load(offsets + group, group < count, other=0)
    start = tl.minimum(tl.maximum(start, 0), size)
    return start, tl.minimum(tl.maximum(end, start), size)


@triton.jit
def read_groups(offsets, count, grid, S: tl.constexpr):
    """Every group along m or n, with the range of tile numbers that it owns."""
    slots = tl.arange(0, S.group_slots)
    if S.group_axis == "m":
        starts, ends = group_bounds(offsets, slots, count, grid.m)
        tiles = _count(ends - starts, S.tile_m) * grid.tiles_n
    else:
        starts, ends = group_bounds(offsets, slots, count, grid.n)
        tiles = _count(ends - starts, S.tile_n) * grid.tiles_m
    end_tiles = tl.cumsum(tiles)
    return Groups(starts, ends, end_tiles - tiles, end_tiles)


@triton.jit
def locate_in_groups(tile, grid, groups, S: tl.constexpr):
    """The window's batch is the number of the group."""
    owner = (groups.first_tiles <= tile) & (tile < groups.end_tiles)
    group = tl.sum(tl.where(owner, tl.arange(0, S.group_slots), 0))
    start = tl.sum(tl.where(owner, groups.starts, 0))
    end = tl.sum(tl.where(owner, groups.ends, 0))
    tile -= tl.sum(tl.where(owner, groups.first_tiles, 0))
    if S.group_axis == "m":
        row, column = _swizzled(tile, _count(end - start, S.tile_m), grid.tiles_n, grid.swizzle)
        window = Window(group, start + row * S.tile_m, end, column * S.tile_n, grid.n)
    else:
        row, column = _swizzled(tile, grid.tiles_m, _count(end - start, S.tile_n), grid.swizzle)
        window = Window(group, row * S.tile_m, grid.m, start + column * S.tile_n, end)
    return window


@triton.jit
def _count(size, TILE: tl.constexpr):
    # Unlike tl.cdiv, this cannot overflow.
    return size // TILE + (size % TILE != 0).to(tl.int32)


@triton.jit
def partial_window(item, window, tile_m, tile_n):
    """A split tile's slot in the workspace, cut to the part that lies inside D."""
    zero = tl.zeros((), tl.int32)
    rows = tl.minimum(window.row_end - window.row, tile_m)
    columns = tl.minimum(window.column_end - window.column, tile_n)
    # Whole vectors keep accesses 16 bytes wide; what they add is never stored in D.
    return Window(item, zero, (rows + 3) // 4 * 4, zero, (columns + 3) // 4 * 4)
