"""The scales that come with an operand. Other code asks this record, never for a scaling's name."""

import math
from typing import NamedTuple

from gemmwise.types.precision import DTYPES, DType


class Quantisation(NamedTuple):
    """One scale serves a block of `lines` by `depth` elements. None stands for all there are."""

    scale: DType | None = None
    lines: int | None = None
    """Rows of A, or columns of B."""
    depth: int | None = None
    """Along k. Only scales without a depth can wait for the epilogue."""

    @property
    def is_in_epilogue(self) -> bool:
        return self.scale is not None and self.depth is None

    @property
    def is_epilogue_vector(self) -> bool:
        return self.lines is not None and self.depth is None

    def scale_count(self, lines: int, k: int) -> int:
        """Of one matrix."""
        if self.scale is None:
            return 0
        return math.ceil(lines / (self.lines or lines)) * math.ceil(k / (self.depth or k))

    @property
    def loop_bytes(self) -> float:
        """The bytes of scales that the main loop loads with each element."""
        if self.scale is None or self.depth is None:
            return 0.0
        return self.scale.bytes / (self.depth * (self.lines or math.inf))


UNSCALED = Quantisation()
PER_TENSOR = Quantisation(DTYPES["S"])
PER_LINE = Quantisation(DTYPES["S"], lines=1)

SCALINGS = {"tensor": (PER_TENSOR, PER_TENSOR), "row": (PER_LINE, PER_LINE)}
"""For each value of `Problem.scaling`, what A and B get if their elements have 8 bits or fewer."""
