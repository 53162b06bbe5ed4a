"""Kernels that measuring needs around the GEMM."""

import triton
import triton.language as tl

OPTIONS = {"enable_fp_fusion": True}
"""For every kernel of ours. Triton 3.9 warns unless it is told, since its default will change."""


@triton.jit
def displace_l2(ballast, BLOCK: tl.constexpr):
    """Read, never write: dirty lines would be written back during the timed kernel."""
    start = ballast + tl.program_id(0) * BLOCK
    total = tl.sum(tl.load(start + tl.arange(0, BLOCK)))
    # The ballast is all zeros, which the compiler cannot know.
    tl.store(start, total, mask=total != 0)


@triton.jit(do_not_specialize=["span_ns"])
def watch_clock(lost_share, span_ns, LEAST_GAP_NS: tl.constexpr):
    """Keep reading the clock. It leaps where the GPU gave another process its turn."""
    start = tl.extra.cuda.globaltimer()
    last = start
    lost = start - start
    while last - start < span_ns:
        now = tl.extra.cuda.globaltimer()
        lost += tl.where(now - last > LEAST_GAP_NS, now - last, 0)
        last = now
    tl.store(lost_share, lost.to(tl.float32) / (last - start).to(tl.float32))


@triton.jit(do_not_specialize=["wrong"])
def count_wrong_and_poison(
    output, expected, limits, wrong, size, POISON: tl.constexpr, BLOCK: tl.constexpr
):
    """Where `expected` holds poison too, the output must not have been written."""
    positions = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = positions < size
    want = tl.load(expected + positions, inside, other=0)
    got = tl.load(output + positions, inside, other=0).to(want.dtype)
    limit = tl.load(limits) * tl.abs(want) + tl.load(limits + 1)
    right = (tl.abs(got - want) <= limit) | ((want != want) & (got != got))
    count = tl.sum((~right).to(tl.int64))
    tl.atomic_add(wrong, count, mask=count > 0)
    poison = tl.full((BLOCK,), POISON if POISON is not None else float("nan"), want.dtype)
    tl.store(output + positions, poison.to(output.dtype.element_ty), inside)


@triton.jit
def square(pointer):
    """A small kernel that any working toolchain compiles."""
    pointers = pointer + 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    tile = tl.load(pointers)
    tl.store(pointers, tl.dot(tile, tile))
