"""The loop over k, shared by every schedule, precision and layout."""

from collections import namedtuple

import triton
import triton.language as tl

from gemmwise_kernels.triton.device.memory import INTERPRETED, Window, load_tile

# `left` feeds the instruction's rows: A, or B if swapped. `rights` holds the other operand once
# for each accumulator, since each width needs its own TMA descriptor.
Inputs = namedtuple("Inputs", "left rights")

# TMA starts only at multiples of 16 bytes; 16 elements is enough for every type.
_TMA_ALIGNMENT = tl.constexpr(16)


@triton.jit
def first_column(PART: tl.constexpr, S: tl.constexpr):
    column = tl.zeros((), tl.int32)
    for earlier in tl.static_range(PART):
        column += S.widths[earlier]
    return column


@triton.jit
def _panel(matrix, tile, skip, k, k_end, WIDTH: tl.constexpr, OF_A: tl.constexpr, S: tl.constexpr):
    """One K step of A or B, as [WIDTH, tile_k], starting `skip` into the tile."""
    # The operand whose axes the groups divide is a single matrix.
    is_single: tl.constexpr = S.group_axis == "k" or S.group_axis == ("m" if OF_A else "n")
    batch = tl.zeros((), tl.int32) if is_single else tile.batch
    if OF_A:
        window = Window(batch, tile.row + skip, tile.row_end, k, k_end)
        panel = load_tile(matrix, window, WIDTH, S.tile_k, S.a_row_major, S.tma_loads)
    else:
        window = Window(batch, tile.column + skip, tile.column_end, k, k_end)
        panel = load_tile(matrix, window, WIDTH, S.tile_k, not S.b_row_major, S.tma_loads)
    return panel


@triton.jit
def _widened(panel, S: tl.constexpr):
    if INTERPRETED and S.multiply_as == "bf16":
        # The interpreter would multiply the bit patterns.
        panel = panel.to(tl.float32)
    elif S.multiply_as == "bf16":
        panel = panel.to(tl.bfloat16)
    elif S.multiply_as == "fp16":
        panel = panel.to(tl.float16)
    return panel


@triton.jit
def _multiply(left, right, total, keep, S: tl.constexpr):
    if keep is not None:
        # Both sides, because zero times another group's NaN is NaN.
        left = tl.where(keep, left, tl.zeros_like(left))
        right = tl.where(keep, right, tl.zeros_like(right))
    left, right = _widened(left, S), _widened(right, S).T
    if S.fast_accum:
        precision: tl.constexpr = "ieee" if S.multiply_as == "fp32" else "tf32"
        total = tl.dot(left, right, total, input_precision=precision, out_dtype=total.dtype)
    else:
        total += tl.dot(left, right)
    return total


@triton.jit
def _step(inputs, tile, k, k_end, totals, keep, S: tl.constexpr):
    rows: tl.constexpr = S.tile_n if S.swap else S.tile_m
    left = _panel(inputs.left, tile, 0, k, k_end, rows, not S.swap, S)
    rights = ()
    for part in tl.static_range(len(S.widths)):
        skip = first_column(part, S)
        rights += (_panel(inputs.rights[part], tile, skip, k, k_end, S.widths[part], S.swap, S),)
    # The widest product goes last, to keep the tensor cores busy while the next loads are issued.
    updated = ()
    for part in tl.static_range(len(S.widths) - 1, -1, -1):
        updated = (_multiply(left, rights[part], totals[part], keep, S),) + updated  # noqa: RUF005
    return updated


@triton.jit
def accumulate(inputs, tile, k, k_end, steps, S: tl.constexpr):
    """The accumulators, transposed if swapped, after `steps` steps from `k`."""
    rows: tl.constexpr = S.tile_n if S.swap else S.tile_m
    dtype: tl.constexpr = (
        tl.int32
        if S.multiply_as == "int8"
        else tl.float64
        if S.multiply_as == "fp64"
        else tl.float32
    )
    totals = ()
    for part in tl.static_range(len(S.widths)):
        totals += (tl.zeros((rows, S.widths[part]), dtype),)
    for step in range(steps):
        totals = _step(inputs, tile, k + step * S.tile_k, k_end, totals, None, S)
    return totals


@triton.jit
def accumulate_group(inputs, tile, k, k_end, S: tl.constexpr):
    """As `accumulate`, over a group's range of k, which may begin and end anywhere."""
    if not S.tma_loads:
        totals = accumulate(inputs, tile, k, k_end, tl.cdiv(k_end - k, S.tile_k), S)
    else:
        # TMA would read on into the next group, so the ragged ends get masked steps of their own.
        is_k_contiguous: tl.constexpr = S.a_row_major or not S.b_row_major
        body = tl.cdiv(k, _TMA_ALIGNMENT) * _TMA_ALIGNMENT if is_k_contiguous else k
        steps = tl.maximum(k_end - body, 0) // S.tile_k
        totals = accumulate(inputs, tile, body, k_end, steps, S)
        positions = tl.arange(0, S.tile_k)[None, :]
        tail = body + steps * S.tile_k
        if tail < k_end:
            totals = _step(inputs, tile, tail, k_end, totals, positions < k_end - tail, S)
        if is_k_contiguous:  # noqa: SIM102 (the outer test is made at compile time)
            if k < body:
                head = body - _TMA_ALIGNMENT
                keep = (positions >= k - head) & (positions < tl.minimum(body, k_end) - head)
                totals = _step(inputs, tile, head, k_end, totals, keep, S)
    return totals
