"""The timings in the entries that a caller hands back."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from gemmwise.integrations.nvmmh.choosing import Reader
from gemmwise.integrations.nvmmh.enums import layoutToStr
from gemmwise.integrations.nvmmh.structs import (
    as_struct,
    nvmmhKernelConfiguration,
    nvmmhMatmulProblem,
)
from gemmwise.integrations.nvmmh.translating import problem_of
from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.timing import Timing

MAX_ENTRIES = 10_000
_KEYS = ("runtime", _PROBLEM := "nvmmhMatmulProblem", _KERNEL := "nvmmhKernelConfiguration")


def commit(reader: Reader, dicts: Any, layout: Any, precision: str) -> list[Timing]:
    """All that were timed, or none. `precision` is for entries whose `kernel` names none."""
    if isinstance(dicts, Mapping) or not isinstance(dicts, Iterable):
        raise InputError("dicts", f"got {shown(dicts)}; give a list of getDiscoverySet's entries")
    if len(entries := list(dicts)) > MAX_ENTRIES:
        raise TooLargeError("dicts", f"has {len(entries):,}; commit {MAX_ENTRIES:,} at a time")
    layout = layoutToStr(layout)
    timings: dict[int, Timing] = {}
    for index, entry in enumerate(entries):
        if not (isinstance(entry, Mapping) and all(key in entry for key in _KEYS)):
            raise InputError(f"dicts[{index}]", f"give a dict with {', '.join(_KEYS)}")
        try:
            if _was_timed(entry["runtime"]):
                timings[index] = _timing(entry, layout, precision, reader)
        except InputError as error:
            raise error.within(f"dicts[{index}]") from None
    try:
        if timings:
            reader.source.commit(reader.question, list(timings.values()))
    except InputError as error:
        if not (place := re.match(r"timings\[(\d+)\]", error.field)):
            raise
        raise InputError(f"dicts[{list(timings)[int(place[1])]}]", error.reason) from None
    return list(timings.values())


def _was_timed(runtime: object) -> bool:
    """An entry starts at 0, and autotuners give infinity to a kernel that fails."""
    if isinstance(runtime, bool) or not isinstance(runtime, Real) or math.isnan(runtime):
        raise InputError("runtime", f"got {shown(runtime)}; give seconds, or 0 to skip the entry")
    return 0 < float(runtime) < math.inf


def _timing(entry: Mapping[str, Any], layout: str, precision: str, reader: Reader) -> Timing:
    sizes = as_struct(_PROBLEM, nvmmhMatmulProblem, entry[_PROBLEM])
    kernel = as_struct(_KERNEL, nvmmhKernelConfiguration, entry[_KERNEL])
    if (own := layoutToStr(sizes.matmulLayout)) != layout:
        raise InputError("matmulLayout", f"is {own}, not {layout}; commit each layout on its own")
    precision = getattr(entry.get("kernel"), "precision", None) or precision
    problem = problem_of(sizes, precision, reader.question.backend)
    return Timing(*reader.read(kernel, problem), entry["runtime"])
