"""One problem's stored timings, summarised so that they can override estimates."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gemmwise.config import Config
from gemmwise.problem import Problem
from gemmwise.timing import Timing

TimingsOf = Callable[[Problem], Sequence[Timing]]

_REPEAT_SPREAD = 0.03
"""Half the 90% range of the log runtime when one kernel is timed again."""


class Measurement(NamedTuple):
    """One config's runs. Most never reach an answer, so the figures are worked out on demand."""

    times: list[float]

    @property
    def runtime_s(self) -> float:
        return statistics.median(self.times) if len(self.times) > 1 else self.times[0]

    @property
    def range_s(self) -> tuple[float, float]:
        median, width = self.runtime_s, math.exp(_REPEAT_SPREAD)
        low, high = median / width, median * width
        if len(self.times) > 1:
            fifth, *_, ninety_fifth = statistics.quantiles(self.times, n=20, method="inclusive")
            low, high = min(low, fifth), max(high, ninety_fifth)
        return low, high


class Measurements(NamedTuple):
    configs: dict[Config, Measurement]
    failures: dict[Config, str]
    """The latest reason, for the configs that never ran."""
    vendor: Measurement | None


def no_timings(_: Problem) -> Sequence[Timing]:
    return ()


def summarise(timings: Iterable[Timing]) -> Measurements:
    configs: dict[Config, Measurement] = {}
    failures: dict[Config, str] = {}
    vendor = Measurement([])
    for timing in timings:
        config = timing.config
        if timing.runtime_s is not None:
            runs = vendor if config is None else configs.setdefault(config, Measurement([]))
            runs.times.append(timing.runtime_s)
        elif config and timing.failure:
            failures[config] = timing.failure
    failures = {config: why for config, why in failures.items() if config not in configs}
    return Measurements(configs, failures, vendor if vendor.times else None)
