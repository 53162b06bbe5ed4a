"""Which uploads a refit learns from. A suspect one needs wider evidence that agrees with it."""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gemmwise.backends.base import Backend
from gemmwise.gpus import Gpu
from gemmwise.model import suspects
from gemmwise.model.calibration import Calibration
from gemmwise.model.diagnosis import likely_cause
from gemmwise.model.features import variety
from gemmwise.model.reach import count_shapes, is_wide
from gemmwise.model.suspects import Deviation
from gemmwise.problem import Problem
from gemmwise.timing import TimingBatch, WorkerTiming

_AGREEMENT = math.log(1.5)

_ByUpload = Mapping[int, Sequence[Deviation]]


def admit(
    gpu: Gpu, backend: Backend, served: Calibration, uploads: Sequence[TimingBatch]
) -> list[TimingBatch]:
    """The uploads come oldest first. A suspect cuBLAS time does not discredit the configs'."""
    comparisons = suspects.compare(gpu, backend, served, uploads)
    by_scale: defaultdict[str, list[int]] = defaultdict(list)
    for number, upload in enumerate(uploads):
        by_scale[suspects.scale_of(upload)].append(number)
    by_workers = {n for n, u in enumerate(uploads) if WorkerTiming in map(type, u.timings[:1])}
    admitted = {}
    for scale, numbers in by_scale.items():
        sift = functools.partial(_kept, gpu, served, scale, by_workers)
        kept = sift({n: comparisons[n].configs for n in numbers})
        with_vendor = sift({n: comparisons[n].vendor for n in kept})
        for number in kept:
            upload = uploads[number]
            timings = (t for t in upload.timings if t.config or number in with_vendor)
            admitted[number] = replace(upload, timings=tuple(timings))
    return [admitted[number] for number in sorted(admitted)]


def _kept(
    gpu: Gpu, served: Calibration, scale: str, by_workers: set[int], uploads: _ByUpload
) -> set[int]:
    ratios = {
        number: suspects.typical_log_ratio(own)
        for number, own in uploads.items()
        if suspects.is_suspect(own)
    }
    sound = uploads.keys() - ratios.keys()
    if not ratios:
        return sound
    typical = statistics.median_low(ratios[n] for n in ratios for _ in uploads[n])
    agreeing = {n for n, r in ratios.items() if r * typical > 0 and abs(r - typical) < _AGREEMENT}
    deviations = [each for number in agreeing for each in uploads[number]]
    problems = _problems(uploads, agreeing)
    varieties = set(map(variety, problems))
    opposed = {n for n in sound if any(variety(d.problem) in varieties for d in uploads[n])}
    against = [problem for problem in _problems(uploads, opposed) if variety(problem) in varieties]

    if count_shapes(problems) < count_shapes(against):
        return sound
    if not _is_tentative(served, varieties):
        cause = likely_cause(gpu, scale, deviations)
        # Workers know their GPU and their timer. A new method may have an overhead of its own.
        is_excused = is_wide(_problems(uploads, agreeing & by_workers)) or (
            cause.is_the_timers and scale not in served.offsets
        )
        if not is_wide(problems) or (cause.is_mistake and not is_excused):
            return sound
    # The GPU has changed, so what agreed with the model before that describes it no longer.
    first = min(agreeing)
    return agreeing | {number for number in sound if number > first or number not in opposed}


def _problems(uploads: _ByUpload, numbers: Iterable[int]) -> set[Problem]:
    return {each.problem for number in numbers for each in uploads[number]}


def _is_tentative(served: Calibration, varieties: Iterable[str]) -> bool:
    """Whether all that it knows of this GPU is a refit that more shapes may as well correct."""
    adaptation = served.adaptation
    return bool(
        adaptation
        and not adaptation.fallback.classes
        and not any(name in adaptation.configs.wide for name in varieties)
    )
