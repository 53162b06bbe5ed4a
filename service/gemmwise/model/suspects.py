"""Notices an upload that a calibrated model cannot explain."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.expectations import Expectation, expectations
from gemmwise.model.prediction import Predictor
from gemmwise.model.scales import scale_name
from gemmwise.problem import Problem
from gemmwise.timing import TimingBatch

_LEAST_SPREAD = 0.045
"""Two sound runs on different boards differ, however sure the model is."""
_FAR = 2.0
"""In spreads. A sound shape is this far off a few times in a hundred."""
_FAR_SHARE = 0.25
_FAR_SHAPES = 3
_VERY_FAR = 4.0
"""So far off that a single shape is telling."""


class Deviation(NamedTuple):
    """One problem's timings against the model, as the median over its configs."""

    problem: Problem
    expected_s: float
    log_ratio: float
    spread: float

    @property
    def spreads(self) -> float:
        return abs(self.log_ratio) / max(self.spread, _LEAST_SPREAD)

    @property
    def is_far(self) -> bool:
        return self.spreads > _FAR


class Comparison(NamedTuple):
    """One upload's problems, where the model is calibrated."""

    configs: list[Deviation]
    vendor: list[Deviation]


def compare(
    gpu: Gpu, backend: Backend, calibration: Calibration, uploads: Sequence[TimingBatch]
) -> list[Comparison]:
    """One for each upload. A problem is priced once, however many of them time it."""
    timed: defaultdict[tuple[Problem, str], dict[Config | None, None]] = defaultdict(dict)
    for upload in uploads:
        scale = scale_of(upload)
        for timing in upload.timings:
            if timing.runtime_s is not None:
                timed[timing.problem, scale][timing.config] = None
    expected: dict[tuple[Problem, str], dict[Config | None, Expectation]] = {}
    for (problem, scale), configs in timed.items():
        try:
            backend.check_problem(problem, gpu)
        except InputError:
            continue
        predictor = Predictor(problem, gpu, calibration, scale)
        expected[problem, scale] = expectations(predictor, backend, configs)

    comparisons = []
    for upload in uploads:
        scale = scale_of(upload)
        rows: defaultdict[tuple[Problem, bool], list[tuple[float, ...]]] = defaultdict(list)
        for timing in upload.timings:
            each = expected.get((timing.problem, scale), {}).get(timing.config)
            if timing.runtime_s is not None and each and each.is_calibrated:
                log_ratio = math.log(timing.runtime_s / each.runtime_s)
                row = each.runtime_s, log_ratio, each.spread
                rows[timing.problem, timing.config is None].append(row)
        comparisons.append(comparison := Comparison([], []))
        for (problem, is_vendor), own in rows.items():
            deviation = Deviation(problem, *map(statistics.median, zip(*own, strict=True)))
            (comparison.vendor if is_vendor else comparison.configs).append(deviation)
    return comparisons


def scale_of(upload: TimingBatch) -> str:
    return scale_name(upload.conditions.method, upload.conditions.cache)


def is_suspect(deviations: Sequence[Deviation]) -> bool:
    far = sum(each.is_far for each in deviations)
    very_far = sum(each.spreads > _VERY_FAR for each in deviations)
    share = _FAR_SHARE * len(deviations)
    return far >= max(share, _FAR_SHAPES) or very_far >= max(share, 1)


def typical_log_ratio(deviations: Iterable[Deviation]) -> float:
    """Among those that are far off."""
    return statistics.median_low(each.log_ratio for each in deviations if each.is_far)
