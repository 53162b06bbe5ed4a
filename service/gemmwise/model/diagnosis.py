"""Why suspect timings differ from the model: whichever simple story leaves the least error."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.hardware.gpus import Gpu, list_gpus
from gemmwise.model.problem_terms import ProblemTerms, terms_of
from gemmwise.model.suspects import Deviation, typical_log_ratio
from gemmwise.model.vendor import baseline_s
from gemmwise.types.errors import InputError

_MOST_SLOWDOWN = 4.0
"""Of a GPU that is capped or clocked down, but still in use."""
_MOST_MISJUDGED = 9.0
"""Of a GPU or a kind of problem that the model has no timings of."""
_MAX_LAUNCH_S = 1e-4
_MOST_PROBLEMS = 128
_CLEARLY = 0.7
"""Of so many GPUs one will fit by chance, so it must leave at most this share of the error."""
_ARITHMETIC_SLOWDOWNS = np.geomspace(1.05, 8, 40)


class Cause(NamedTuple):
    words: str
    is_mistake: bool
    """Whether the times cannot be this GPU's on this scale, however many there are."""
    is_the_timers: bool = False


def likely_cause(gpu: Gpu, scale: str, deviations: Sequence[Deviation]) -> Cause:
    typical = typical_log_ratio(deviations)
    deviations = deviations[:: len(deviations) // _MOST_PROBLEMS + 1]
    ratios = np.array([each.log_ratio for each in deviations])
    expected_s = np.array([each.expected_s for each in deviations])
    all_terms = [terms_of(each.problem, gpu) for each in deviations]
    own_s = np.array(list(map(baseline_s, all_terms)))

    def error(explained: Floats | float) -> float:
        return float(np.abs(ratios - explained).mean())

    def error_on(others: Sequence[ProblemTerms]) -> float:
        return error(np.log(np.array(list(map(baseline_s, others))) / own_s))

    stories: dict[Cause, float] = {}
    by_a_factor = error(float(np.median(ratios)))
    units = Cause("wrong units, or totals over several runs", True)
    if not statistics.median_low(each.is_calibrated for each in deviations):
        is_wild = typical > math.log(_MOST_MISJUDGED)
        return units if is_wild else Cause("another GPU, or a poor estimate of this one", False)
    if typical > math.log(_MOST_SLOWDOWN):
        stories[units] = by_a_factor
    elif typical > 0:
        capped = (
            error_on([s._replace(products_per_s=s.products_per_s / slowdown) for s in all_terms])
            for slowdown in _ARITHMETIC_SLOWDOWNS
        )
        words = "another GPU, or a power cap or a lower clock on this one"
        stories[Cause(words, False)] = min(by_a_factor, *capped)
    else:
        stories[Cause("another GPU, or a higher clock on this one", False)] = by_a_factor

    # The shortest kernels show a fixed cost best.
    launch_s = np.median((expected_s * np.expm1(ratios))[expected_s <= np.median(expected_s)])
    if typical > 0 and 0 < launch_s < _MAX_LAUNCH_S:
        words = "launch time included in them; if CUDA events timed them, their method is events"
        stories[Cause(words, True, is_the_timers=True)] = error(np.log1p(launch_s / expected_s))
    cached = np.minimum(np.array(list(map(_cacheable_s, all_terms))) / expected_s, 1)
    if typical < 0 and scale.endswith("/cold") and cached.any():
        words = "a warm cache; if L2 was not emptied before each run, their cache is warm"
        # Where every problem would gain from it, nothing else is as likely.
        by_the_cache = error(cached * (cached @ ratios) / (cached @ cached))
        stories[Cause(words, True, is_the_timers=True)] = by_the_cache * (cached < 0.25).any()
    for other in list_gpus():
        with contextlib.suppress(InputError):
            there = error_on([terms_of(each.problem, other) for each in deviations])
            if other != gpu:
                stories[Cause(f"another GPU, such as {other.name}", True)] = there / _CLEARLY
    return min(stories, key=stories.__getitem__)


def _cacheable_s(s: ProblemTerms) -> float:
    """The time on DRAM that a warm L2 would save."""
    return max(s.memory_s - s.arithmetic_s, 0) if s.a_bytes + s.b_bytes <= s.l2_bytes else 0.0
