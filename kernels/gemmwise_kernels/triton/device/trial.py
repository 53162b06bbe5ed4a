"""A small kernel that any working toolchain compiles."""

import triton
import triton.language as tl


@triton.jit
def square(pointer):
    pointers = pointer + 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    tile = tl.load(pointers)
    tl.store(pointers, tl.dot(tile, tile))
