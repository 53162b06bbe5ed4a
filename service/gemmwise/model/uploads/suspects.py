"""Notices an upload that the model cannot explain, and finds the likeliest cause."""

import contextlib
import heapq
import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.hardware.detection import INTERPRETER
from gemmwise.hardware.gpus import Gpu, list_gpus
from gemmwise.model.calibration.calibration import UNFITTED_SPREAD, Calibration
from gemmwise.model.calibration.scales import scale_name
from gemmwise.model.calibration.vendor import baseline_s
from gemmwise.model.physics.problem_terms import ProblemTerms, terms_of
from gemmwise.model.prediction import Expectation, Predictor, expectations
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

_MOST_SLOWDOWN = 4.0
"""Of a GPU that is capped or clocked down, but still in use."""
_MOST_MISJUDGED = 9.0
"""Of a GPU or a kind of problem that the model has no timings of."""
_MAX_LAUNCH_S = 1e-4
_MOST_PROBLEMS = 128
_CLEARLY = 0.7
"""Of so many GPUs one will fit by chance, so it must leave at most this share of the error."""
_ARITHMETIC_SLOWDOWNS = np.geomspace(1.05, 8, 40)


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
    is_known = not backend.is_custom and gpu.name != INTERPRETER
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
    for problem in heapq.nsmallest(_COMPARED_PROBLEMS, by_problem, key=_problem_hash):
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


def _problem_hash(problem: Problem) -> int:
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


class Cause(NamedTuple):
    words: str
    is_mistake: bool
    """Whether the times cannot be this GPU's on this scale, however many there are."""
    is_the_timers: bool = False


def likely_cause(gpu: Gpu, scale: str, deviations: Sequence[Deviation]) -> Cause:
    """Whichever simple explanation leaves the least error."""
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

    errors: dict[Cause, float] = {}
    by_a_factor = error(float(np.median(ratios)))
    units = Cause("wrong units, or totals over several runs", True)
    if not statistics.median_low(each.is_calibrated for each in deviations):
        is_outlier = typical > math.log(_MOST_MISJUDGED)
        return units if is_outlier else Cause("another GPU, or a poor estimate of this one", False)
    if typical > math.log(_MOST_SLOWDOWN):
        errors[units] = by_a_factor
    elif typical > 0:
        capped = (
            error_on([s._replace(products_per_s=s.products_per_s / slowdown) for s in all_terms])
            for slowdown in _ARITHMETIC_SLOWDOWNS
        )
        words = "another GPU, or a power cap or a lower clock on this one"
        errors[Cause(words, False)] = min(by_a_factor, *capped)
    else:
        errors[Cause("another GPU, or a higher clock on this one", False)] = by_a_factor

    # The shortest kernels show a fixed cost best.
    launch_s = np.median((expected_s * np.expm1(ratios))[expected_s <= np.median(expected_s)])
    if typical > 0 and 0 < launch_s < _MAX_LAUNCH_S:
        words = "launch time included in them"
        if scale.startswith("profiler/"):
            words += "; if CUDA events timed them, their method is events"
        errors[Cause(words, True, is_the_timers=True)] = error(np.log1p(launch_s / expected_s))
    cached = np.minimum(np.array(list(map(_cacheable_s, all_terms))) / expected_s, 1)
    if typical < 0 and scale.endswith("/cold") and cached.any():
        words = "a warm cache; if L2 was not emptied before each run, their cache is warm"
        warm = Cause(words, True, is_the_timers=True)
        # Where every problem would gain from it, nothing else is as likely.
        if (cached >= 0.25).all():
            return warm
        errors[warm] = error(cached * (cached @ ratios) / (cached @ cached))
    for other in list_gpus():
        with contextlib.suppress(InputError):
            there = error_on([terms_of(each.problem, other) for each in deviations])
            if other != gpu:
                errors[Cause(f"another GPU, such as {other.name}", True)] = there / _CLEARLY
    return min(errors, key=errors.__getitem__)


def _cacheable_s(s: ProblemTerms) -> float:
    """The time on DRAM that a warm L2 would save."""
    return max(s.memory_s - s.arithmetic_s, 0) if s.a_bytes + s.b_bytes <= s.l2_bytes else 0.0
