"""How the timings of one method and cache state relate to the model's own scale."""

from collections.abc import Mapping
from typing import NamedTuple

from gemmwise.types.checks import one_of
from gemmwise.types.timing import CACHE_STATES, METHODS

REFERENCE = "profiler/cold"
IN_GRAPHS = ("graph/", "sustained/")
"""How the scales begin whose launches follow each other in a CUDA graph."""
LOADED = " under load"

_TYPICAL_OVERHEAD_S = {
    "profiler": 0.0, "events": 3e-6, "graph": 1e-6, "sustained": 1e-6, "inductor": 3e-6,
}  # fmt: skip
"""What each method sees beyond the kernel's own span, until its timings say better."""


class Offset(NamedTuple):
    """measured = factor * modelled + overhead_s"""

    factor: float = 1.0
    overhead_s: float = 0.0


def scale_name(method: str, cache: str) -> str:
    return f"{one_of('method', method, METHODS)}/{one_of('cache', cache, CACHE_STATES)}"


def loaded(precision_class: str) -> str:
    """The class of a correction that holds only under sustained load."""
    return precision_class + LOADED


def offset_of(scale: str, fitted: Mapping[str, Offset]) -> Offset:
    return fitted.get(scale) or Offset(1.0, _TYPICAL_OVERHEAD_S[scale.partition("/")[0]])
