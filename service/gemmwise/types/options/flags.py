"""How to search, under nvMatmulHeuristics' names and bits."""

import re
from collections.abc import Iterator

from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError
from gemmwise.types.options.spelling import as_number, named

# In the order of their bits.
FLAGS = (
    DISABLE_OPT_PIPELINE := "disable_opt_pipeline",
    REDUCE_OUTPUT_SPACE := "reduce_output_space",
    REFINE_CANDIDATES := "refine_candidates_using_timing_model",
    PERF_MODEL := "perf_model_based_auto_tuning",
    TUNE_THE_MODEL := "auto_tune_the_perf_model",
    MAFI_SEEDS := "mafi_seeds",
)


def read_flags(given: object) -> tuple[str, ...]:
    """From a list of names and bit masks, one mask, or text such as `A|B`."""
    if isinstance(given, str):
        given = re.findall(r"[^\s,|]+", given)
    items = given if isinstance(given, list | tuple | set | frozenset | Iterator) else [given]
    found: set[str] = set()
    for item in items:
        if (mask := as_number(item)) is None:
            found.add(named("flags", item, (*FLAGS, "none")))
        elif 0 <= mask < 1 << len(FLAGS):
            found.update(name for bit, name in enumerate(FLAGS) if mask >> bit & 1)
        else:
            most = (1 << len(FLAGS)) - 1
            raise InputError("flags", f"got {shown(mask)}; give a bit mask from 0 to {most}")
    return tuple(name for name in FLAGS if name in found)
