"""Problems that differ only in ways that no config's legality depends on."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from gemmwise.hardware.gpus import Gpu
from gemmwise.types.checks import MAX_SIZE
from gemmwise.types.problem import Problem

MAX_TILE = 512


@dataclass(frozen=True)
class Kind:
    """A key for caches. Any problem of the kind can stand in for the others."""

    gpu: Gpu
    traits: Hashable
    example: Problem = field(compare=False)


def kind_of(problem: Problem, gpu: Gpu) -> Kind:
    a, b, d = problem.a, problem.b, problem.d
    traits = (
        *(problem.precision, problem.layout, problem.fast_accum, problem.group_axis),
        *(problem.bias, problem.beta, problem.scaling, is_near_size_limit(problem)),
        # These settle the width of every access, and whether TMA can make it.
        *(min(a.pitch_alignment, 16), min(b.pitch_alignment, 16)),
        *(a.line_alignment, b.line_alignment, d.line_alignment),
    )
    return Kind(gpu, traits, problem)


def is_near_size_limit(problem: Problem) -> bool:
    """Whether the corner of a tile's later accumulators could overflow 32 bits."""
    return max(problem.m, problem.n) > MAX_SIZE - MAX_TILE
