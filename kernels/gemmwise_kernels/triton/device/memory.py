"""Reading and writing a tile of a matrix, through pointers or TMA, in either memory order."""

from collections import namedtuple

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)

# `source` is a pointer, or a TMA descriptor that already holds the strides.
Matrix = namedtuple("Matrix", "source batch_stride ld")
# A tile's corner, and where the matrix (or the tile's group) ends.
Window = namedtuple("Window", "batch row row_end column column_end")


@triton.jit
def shifted(window, rows, columns):
    return Window(
        window.batch, window.row + rows, window.row_end, window.column + columns, window.column_end
    )


@triton.jit
def _transposed(window):
    return Window(window.batch, window.column, window.column_end, window.row, window.row_end)


@triton.jit
def _addresses(matrix, window, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    # Strides are 64-bit, and masks count from the corner, so nothing overflows near 2^31.
    rows = tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    stride = matrix.ld.to(tl.int64)
    corner = window.batch * matrix.batch_stride.to(tl.int64) + window.row * stride + window.column
    inside = (rows < window.row_end - window.row) & (columns < window.column_end - window.column)
    return matrix.source + corner + (rows * stride + columns), inside


@triton.jit
def load_tile(
    matrix,
    window,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROW_MAJOR: tl.constexpr,
    TMA: tl.constexpr,
):
    """Zeros stand past the window's ends; with TMA, only past the matrix's."""
    if not ROW_MAJOR:
        tile = load_tile(matrix, _transposed(window), COLUMNS, ROWS, True, TMA).T
    elif TMA:
        tile = matrix.source.load([window.batch, window.row, window.column]).reshape(ROWS, COLUMNS)
    else:
        pointers, inside = _addresses(matrix, window, ROWS, COLUMNS)
        tile = tl.load(pointers, inside, other=0.0)
    return tile


@triton.jit
def store_tile(matrix, window, tile, ROW_MAJOR: tl.constexpr, TMA: tl.constexpr):
    if not ROW_MAJOR:
        store_tile(matrix, _transposed(window), tile.T, True, TMA)
    elif TMA:
        block = tile.to(matrix.source.dtype).reshape(1, tile.shape[0], tile.shape[1])
        matrix.source.store([window.batch, window.row, window.column], block)
    else:
        pointers, inside = _addresses(matrix, window, tile.shape[0], tile.shape[1])
        tl.store(pointers, tile.to(matrix.source.dtype.element_ty), inside)
