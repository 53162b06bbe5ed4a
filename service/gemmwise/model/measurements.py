"""One problem's stored timings, summarised so that they can override estimates."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gemmwise.config import Config
from gemmwise.timing import Timing

_REPEAT_SPREAD = 0.03
"""Half the 90% range of the log runtime when one kernel is timed again."""


class Measurement(NamedTuple):
    runtime_s: float
    range_s: tuple[float, float]


class Measurements(NamedTuple):
    configs: dict[Config, Measurement]
    failures: dict[Config, str]
    """The latest reason, for the configs that never ran."""
    vendor: Measurement | None


def summarise(timings: Iterable[Timing]) -> Measurements:
    runs: defaultdict[Config | None, list[float]] = defaultdict(list)
    failures: dict[Config, str] = {}
    for timing in timings:
        if timing.runtime_s is not None:
            runs[timing.config].append(timing.runtime_s)
        elif timing.config and timing.failure:
            failures[timing.config] = timing.failure
    return Measurements(
        configs={config: _measurement(times) for config, times in runs.items() if config},
        failures={config: why for config, why in failures.items() if config not in runs},
        vendor=_measurement(runs[None]) if None in runs else None,
    )


def _measurement(times: list[float]) -> Measurement:
    median, width = statistics.median(times), math.exp(_REPEAT_SPREAD)
    low, high = median / width, median * width
    if len(times) > 1:
        fifth, *_, ninety_fifth = statistics.quantiles(times, n=20, method="inclusive")
        low, high = min(low, fifth), max(high, ninety_fifth)
    return Measurement(median, (low, high))
