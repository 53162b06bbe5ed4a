"""The compile-time choices that turn one kernel source into many binaries."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Output:
    """What happens between the accumulator and D."""

    d_row_major: bool
    batched: bool
    group_axis: str
    alpha: bool
    beta: bool
    from_integers: bool
    """The accumulator is int32, but D is floating-point."""
    bias: bool
    activation: str
    scale_a: str
    """`tensor`, `row`, or empty for none."""
    scale_b: str


@dataclass(frozen=True)
class Spec(Output):
    tile_m: int
    tile_n: int
    tile_k: int
    swap: bool
    """Compute D.T = B.T @ A.T, which puts n on the tensor cores' 64-row side."""
    widths: tuple[int, ...]
    """Tensors are powers of two, so the tile's other side is one accumulator for each of these."""
    tma_loads: bool
    store_width: int
    """The widest slice of an accumulator that one TMA store takes; 0 stores through pointers."""
    persistent: bool
    split: bool
    dependent_launch: bool
    a_row_major: bool
    b_row_major: bool
    multiply_as: str
    fast_accum: bool
    group_slots: int
    """The number of groups, rounded up to a power of two."""


@dataclass(frozen=True)
class ReduceSpec(Output):
    block_m: int
    block_n: int
    unroll: int
    dependent_launch: bool
