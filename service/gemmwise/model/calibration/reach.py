"""How far a refit's evidence reaches: the share that the refit has in each problem's answer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.native.layers import Singles
from gemmwise.types.problem import Problem

WIDE_SHAPES = 22
"""A little under the smallest discovery set, since some of its shapes may fail."""
SPACE_FILLING_STEP = 1.2207440846057595 ** -np.arange(1.0, 4.0)
"""Powers of the root of x^4 = x + 1, whose multiples cover a cube evenly from the start."""

_LEAST_TILE = 16
_USUAL_SIZES = ((16, 8192), (128, 16384), (128, 16384))
_PROBES = 128
_NEAR = 2.0
"""In log sizes: a factor of 7 in one size, or of 3 in all."""
_WIDE_COVERAGE = 0.85
_LEAST_SHARE = 0.02
"""A share that is closer than this to 0 or 1 is not worth pricing two models."""


@dataclass(frozen=True, eq=False)
class Reach:
    """By variety of problem. An empty one leaves every answer to the model underneath."""

    wide: tuple[str, ...] = ()
    """Those with well-spread timings, which the refit answers alone."""
    local: Mapping[str, Singles] = field(default_factory=dict)
    """For the others, a row for each timed shape: its log sizes, its weight against the model
    underneath, and the distance over which that fades."""
    classes: tuple[str, ...] = ()
    """Precision classes that it answers whole, since their timings show that the GPU differs."""
    everywhere: bool = False
    """Whether it also answers the varieties without timings, since nothing better is known."""
    held_out: tuple[str, ...] = ()
    """Those whose first fold it was not fitted to."""

    def has_timed(self, variety: str) -> bool:
        return variety in self.wide or variety in self.local

    def vouches_for(self, variety: str) -> bool:
        return self.has_timed(variety) or variety.partition(":")[0] in self.classes

    def share(self, problem: Problem, variety: str) -> float:
        if self.everywhere or variety in self.wide or variety.partition(":")[0] in self.classes:
            return 1.0
        if (rows := self.local.get(variety)) is None:
            return 0.0
        squared = np.square(rows[:, :3] - log_sizes([problem])).sum(axis=1)
        evidence = float(rows[:, 3] @ np.exp(-0.5 * squared / np.square(rows[:, 4])))
        share = (evidence / (1 + evidence) - _LEAST_SHARE) / (1 - 2 * _LEAST_SHARE)
        return min(max(share, 0.0), 1.0)


def log_sizes(problems: Collection[Problem]) -> Floats:
    """Up to a tile's least height, all m are alike."""
    sizes = [(max(problem.m, _LEAST_TILE), problem.n, problem.k) for problem in problems]
    return np.log(np.array(sizes, dtype=np.float64).reshape(-1, 3))


def count_shapes(problems: Collection[Problem]) -> int:
    return len({(problem.m, problem.n, problem.k) for problem in problems})


def is_wide(problems: Collection[Problem]) -> bool:
    """Whether there are enough shapes, and most of the usual ones have a neighbour among them."""
    if count_shapes(problems) < WIDE_SHAPES:
        return False
    low, high = np.log(_USUAL_SIZES).T
    probes = low + (high - low) * ((np.arange(_PROBES)[:, None] * SPACE_FILLING_STEP + 0.5) % 1)
    nearest = np.square(probes[:, None] - log_sizes(problems)).sum(axis=2).min(axis=1)
    return bool((nearest < _NEAR**2).mean() >= _WIDE_COVERAGE)
