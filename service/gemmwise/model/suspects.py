"""Notices an upload that a calibrated model cannot explain, and finds the likely cause."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.expectations import Expectation, expectations
from gemmwise.model.prediction import Predictor
from gemmwise.model.scales import scale_name
from gemmwise.model.setting import setting_of
from gemmwise.problem import Problem
from gemmwise.timing import TimingBatch

Cause = Literal["slower GPU", "faster GPU", "launch", "warm cache", "units"]

_LEAST_SPREAD = 0.045
"""Two sound runs on different boards differ, however sure the model is."""
_FAR = 2.0
"""In spreads. A sound shape is this far off a few times in a hundred."""
_FAR_SHARE = 0.25
_FAR_SHAPES = 3
_VERY_FAR = 4.0
"""So far off that a single shape is telling."""
_UNITS_FACTOR = 9.0
_MAX_LAUNCH_S = 1e-4


class Deviation(NamedTuple):
    """One problem's timings against the model, as the median over its configs."""

    problem: Problem
    expected_s: float
    log_ratio: float
    spread: float

    @property
    def spreads(self) -> float:
        return abs(self.log_ratio) / self.spread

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
                row = each.runtime_s, log_ratio, max(each.spread, _LEAST_SPREAD)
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


def likely_cause(gpu: Gpu, scale: str, deviations: Sequence[Deviation]) -> Cause:
    """Of suspect timings: whichever one-figure explanation leaves the least error."""
    ratios = np.array([each.log_ratio for each in deviations])
    expected_s = np.array([each.expected_s for each in deviations])
    typical = typical_log_ratio(deviations)

    def error(explained: Floats | float) -> float:
        return float(np.abs(ratios - explained).mean())

    by_a_factor = error(float(np.median(ratios)))
    if typical > 0:
        # The shortest kernels show a fixed cost best.
        shortest = expected_s <= np.median(expected_s)
        launch_s = np.median((expected_s * np.expm1(ratios))[shortest])
        if 0 < launch_s < _MAX_LAUNCH_S and error(np.log1p(launch_s / expected_s)) < by_a_factor:
            return "launch"
        return "units" if typical > math.log(_UNITS_FACTOR) else "slower GPU"
    cached_s = np.array([_cacheable_s(each.problem, gpu) for each in deviations])
    share = np.minimum(cached_s / expected_s, 1)
    if scale.endswith("/cold") and share.any():
        by_the_cache = error(share * (share @ ratios) / (share @ share))
        if by_the_cache < by_a_factor or (share > 0.25).all():
            return "warm cache"
    return "faster GPU"


def _cacheable_s(problem: Problem, gpu: Gpu) -> float:
    """The time on DRAM that a warm L2 would save."""
    s = setting_of(problem, gpu)
    return max(s.memory_s - s.arithmetic_s, 0) if s.a_bytes + s.b_bytes <= s.l2_bytes else 0.0
