"""Which uploads a refit learns from. A suspect one needs wider evidence that agrees with it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.features import variety
from gemmwise.model.calibration.reach import count_shapes, is_wide
from gemmwise.model.uploads import suspects
from gemmwise.model.uploads.suspects import Deviation, likely_cause
from gemmwise.types.problem import Problem
from gemmwise.types.timing import TimingBatch, WorkerTiming

_AGREEMENT = math.log(1.3)
_DECISIVE_SHAPES = 100
"""Half a default discovery set. So many outweigh any number of older ones."""


class _Upload(NamedTuple):
    """The configs' part of one, or cuBLAS's."""

    problems: set[Problem]
    deviations: Sequence[Deviation]
    is_workers: bool


_Uploads = Mapping[int, _Upload]
"""By their places in commit order."""


def admit(
    gpu: Gpu, backend: Backend, served: Calibration, uploads: Sequence[TimingBatch]
) -> list[TimingBatch]:
    """The uploads come oldest first. A suspect cuBLAS time does not discredit the configs'."""
    comparisons = suspects.compare(gpu, backend, served, uploads)
    by_scale: defaultdict[str, list[int]] = defaultdict(list)
    for number, upload in enumerate(uploads):
        by_scale[suspects.scale_of(upload)].append(number)

    def kept(scale: str, numbers: Iterable[int], of_vendor: bool) -> set[int]:
        def is_credible(group: Sequence[_Upload]) -> bool:
            # Workers know their GPU and their timer. A new method may have an overhead of its own.
            cause = likely_cause(gpu, scale, [d for each in group for d in each.deviations])
            return (
                not cause.is_mistake
                or (cause.is_the_timers and scale not in served.offsets)
                or is_wide(_problems(each for each in group if each.is_workers))
            )

        parts = {
            number: _Upload(
                {t.problem for t in timings if t.runtime_s and (t.config is None) == of_vendor},
                comparisons[number].vendor if of_vendor else comparisons[number].configs,
                WorkerTiming in map(type, timings[:1]),
            )
            for number in numbers
            for timings in [uploads[number].timings]
        }
        return _kept(parts, is_credible)

    admitted = {}
    for scale, numbers in by_scale.items():
        with_configs = kept(scale, numbers, of_vendor=False)
        with_vendor = kept(scale, with_configs, of_vendor=True)
        for number in with_configs:
            timings = (t for t in uploads[number].timings if t.config or number in with_vendor)
            admitted[number] = replace(uploads[number], timings=tuple(timings))
    return [admitted[number] for number in sorted(admitted)]


def _kept(uploads: _Uploads, is_credible: Callable[[Sequence[_Upload]], bool]) -> set[int]:
    """Those that bear the served model out, unless later ones show that the GPU has changed."""
    sound = {n for n, each in uploads.items() if not suspects.is_suspect(each.deviations)}
    for group in _agreeing({n: each for n, each in uploads.items() if n not in sound}):
        if not is_wide(problems := _problems(uploads[number] for number in group)):
            continue
        varieties = set(map(variety, problems))
        opposed = {n for n in sound if not varieties.isdisjoint(map(variety, uploads[n].problems))}
        # The same test for both sides, so that the winner still wins once it is being served.
        sides = [{n: uploads[n] for n in side} for side in (group, opposed)]
        needed = min(max(count_shapes(_problems(s.values())) for s in sides), _DECISIVE_SHAPES)
        theirs, ours = (_decisive_since(side, needed) for side in sides)
        if theirs > ours and is_credible(list(sides[0].values())):
            return (sound - opposed) | group
    return sound


def _agreeing(uploads: _Uploads) -> list[set[int]]:
    """Groups of suspect uploads that are off alike, the one with the newest upload first."""
    groups: dict[float, set[int]] = {}
    for number in sorted(uploads, reverse=True):
        own = suspects.typical_log_ratio(uploads[number].deviations)
        alike = (ratio for ratio in groups if ratio * own > 0 and abs(ratio - own) < _AGREEMENT)
        groups.setdefault(next(alike, own), set()).add(number)
    return list(groups.values())


def _decisive_since(uploads: _Uploads, needed: int) -> int:
    """The latest upload from which on there are so many shapes, well spread; or else -1."""
    problems: set[Problem] = set()
    for number in sorted(uploads, reverse=True):
        if not uploads[number].problems <= problems:
            problems |= uploads[number].problems
            if count_shapes(problems) >= needed and is_wide(problems):
                return number
    return -1


def _problems(uploads: Iterable[_Upload]) -> set[Problem]:
    return {problem for each in uploads for problem in each.problems}
