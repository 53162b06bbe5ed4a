"""Notices an upload that the model cannot explain."""

import heapq
import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.backends.custom import CustomBackend
from gemmwise.hardware.detection import INTERPRETER
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration import UNFITTED_SPREAD, Calibration
from gemmwise.model.expectations import Expectation, expectations
from gemmwise.model.prediction import Predictor
from gemmwise.model.scales import scale_name
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Timing, TimingBatch

_COMPARED_PROBLEMS = 48
_COMPARED_TIMINGS_EACH = 16
_LEAST_SPREAD = 0.045
"""Two sound runs on different boards differ, however sure the model is."""
_FAR = 2.0
"""In spreads. A sound shape is this far off a few times in a hundred."""
_FAR_SHARE = 0.15
_FAR_SHAPES = 3
_VERY_FAR = 4.0
"""So far off that a single shape is telling."""


class Deviation(NamedTuple):
    """One problem's timings against the model, as the median over its configs."""

    problem: Problem
    expected_s: float
    log_ratio: float
    spread: float
    is_calibrated: bool = True

    @property
    def spreads(self) -> float:
        least = _LEAST_SPREAD if self.is_calibrated else UNFITTED_SPREAD
        return abs(self.log_ratio) / max(self.spread, least)

    @property
    def is_far(self) -> bool:
        return self.spreads > _FAR


class Comparison(NamedTuple):
    """A sample of one upload's problems."""

    configs: list[Deviation]
    vendor: list[Deviation]


def compare(
    gpu: Gpu, backend: Backend, calibration: Calibration, uploads: Sequence[TimingBatch]
) -> list[Comparison]:
    """One for each upload. A problem is priced once, however many of them time it."""
    uploads = list(map(sample, uploads))
    # Until it has been timed, a user's own kernel or the interpreter may take any time at all.
    is_known = not isinstance(backend, CustomBackend) and gpu.name != INTERPRETER
    timed: defaultdict[tuple[Problem, str], dict[Config | None, None]] = defaultdict(dict)
    for upload in uploads:
        scale = scale_of(upload)
        for timing in upload.timings:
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
            if timing.runtime_s is not None and each and (each.is_calibrated or is_known):
                log_ratio = math.log(timing.runtime_s / each.runtime_s)
                row = each.runtime_s, log_ratio, each.spread, each.is_calibrated
                rows[timing.problem, timing.config is None].append(row)
        comparisons.append(comparison := Comparison([], []))
        for (problem, is_vendor), own in rows.items():
            expected_s, log_ratio, spread, known = map(statistics.median, zip(*own, strict=True))
            deviation = Deviation(problem, expected_s, log_ratio, spread, bool(known))
            (comparison.vendor if is_vendor else comparison.configs).append(deviation)
    return comparisons


def sample(upload: TimingBatch) -> TimingBatch:
    """The same for a reply and for a refit, so that the two agree about what is suspect."""
    by_problem = timed_by_problem(upload)
    timings = []
    for problem in heapq.nsmallest(_COMPARED_PROBLEMS, by_problem, key=_lot):
        configs = [timing for timing in by_problem[problem] if timing.config]
        vendor = [timing for timing in by_problem[problem] if not timing.config]
        for own in (configs, vendor):
            timings += own[:: math.ceil(len(own) / _COMPARED_TIMINGS_EACH) or 1]
    return TimingBatch(upload.conditions, tuple(timings))


def timed_by_problem(upload: TimingBatch) -> dict[Problem, list[Timing]]:
    # By key, whose hash is kept, unlike a problem's.
    by_key: defaultdict[str, list[Timing]] = defaultdict(list)
    for timing in upload.timings:
        if timing.runtime_s is not None:
            by_key[timing.problem.key].append(timing)
    return {own[0].problem: own for own in by_key.values()}


def _lot(problem: Problem) -> int:
    return zlib.crc32(problem.key.encode())


def scale_of(upload: TimingBatch) -> str:
    return scale_name(upload.conditions.method, upload.conditions.cache)


def is_suspect(deviations: Sequence[Deviation]) -> bool:
    # A model's own errors go both ways, and a mistake's only one.
    far = max(sum(d.is_far and sign * d.log_ratio > 0 for d in deviations) for sign in (1, -1))
    very_far = sum(each.spreads > _VERY_FAR for each in deviations)
    share = _FAR_SHARE * len(deviations)
    return far >= max(share, _FAR_SHAPES) or very_far >= max(share, 1)


def typical_log_ratio(deviations: Iterable[Deviation]) -> float:
    """Among those that are far off."""
    return statistics.median_low(each.log_ratio for each in deviations if each.is_far)
