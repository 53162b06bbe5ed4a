"""Sifts a file's timings: unlike a committed batch, a file is not refused for a bad row."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gemmwise import model
from gemmwise.backends.cuda.rules import MAX_STAGES
from gemmwise.engine.catalog import Subject
from gemmwise.engine.review import Remarks
from gemmwise.formats.cutlass.profiler_rows import AUTOMATIC_STAGES
from gemmwise.formats.source import Facts, Note
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.reports import ImportReport, Skipped
from gemmwise.types.timing import Conditions, Timing, TimingBatch

# Each implausible time costs another check of its problem, and so many discredit the rest.
MAX_FAULTS_PER_PROBLEM = 16
MAX_LISTED = 1000
MAX_LISTED_PER_REASON = 100
_LOCATION = re.compile(r"timings\[(\d+)\]\.?(.*)")
_FIGURE = re.compile(r"[0-9][0-9.,e+-]*")

Check = Callable[[Sequence[Timing]], None]
"""Raises for the first bad timing that it is given."""


class Tally:
    """Counts all that becomes of a file, and lists enough of what is skipped to act on."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._listed: Counter[tuple[int, str]] = Counter()
        self._kinds: Counter[str] = Counter()
        self._notes: dict[str, None] = {}

    def add(self, finding: Skipped | Note) -> None:
        if isinstance(finding, Note):
            self._notes[finding.text] = None
            return
        self._counts["total_skipped"] += finding.count
        place = finding.line, finding.reason
        if place not in self._listed:
            if len(self._listed) >= MAX_LISTED:
                return
            if self._kinds[kind := _FIGURE.sub("0", finding.reason)] >= MAX_LISTED_PER_REASON:
                return
            self._kinds[kind] += 1
        self._listed[place] += finding.count

    def count(self, sound: Sequence[Timing], added: Sequence[Timing]) -> None:
        self._counts["duplicates"] += len(sound) - len(added)
        self._counts.update(
            "failures" if timing.failure else "accepted" if timing.config else "vendor"
            for timing in added
        )

    def report(
        self,
        form: str,
        facts: Facts,
        settled: Sequence[Conditions],
        import_id: str,
        remarks: Remarks,
    ) -> ImportReport:
        fields: dict[str, Any] = dict(self._counts)
        for name in ("gpu", "backend", "kernel_version"):
            values = {getattr(conditions, name) for conditions in settled}
            fields[name] = values.pop() if len(values) == 1 else None
        for name in ("backend", "method", "cache"):
            stated = {getattr(conditions, name) for conditions in settled}
            if stated and (given := getattr(facts, name)) and given.strip().lower() not in stated:
                self.add(Note(f"The file has its own {name}, so the option `{name}` was not used."))
        places = sorted(self._listed, key=lambda place: place[0])
        skipped = tuple(Skipped(*place, self._listed[place]) for place in places)
        fields |= remarks._asdict() | {"notes": (*self._notes, *remarks.notes)}
        return ImportReport(format=form, import_id=import_id, skipped=skipped, **fields)


def sift(
    lined: Sequence[tuple[int, Timing]],
    conditions: Conditions,
    subject: Subject,
    calibration: Calibration,
    tally: Tally,
) -> list[Timing]:
    """The timings that pass, in their order."""

    def check(some: Sequence[Timing]) -> None:
        model.check_timings(TimingBatch(conditions, tuple(some)), *subject, calibration)

    deepest = functools.cache(functools.partial(_with_most_stages, subject))
    timings = [
        replace(timing, config=deepest(timing.problem, timing.config))
        if timing.config and timing.config.stages == AUTOMATIC_STAGES
        else timing
        for _, timing in lined
    ]
    places: defaultdict[str, list[int]] = defaultdict(list)
    for place, timing in enumerate(timings):
        places[timing.problem.key].append(place)
    faults = {
        some[index]: reason
        for some in places.values()
        for index, reason in _faults([timings[place] for place in some], subject, check)
    }
    for place in sorted(faults):
        tally.add(Skipped(lined[place][0], faults[place], 1))
    return [timing for place, timing in enumerate(timings) if place not in faults]


def _with_most_stages(subject: Subject, problem: Problem, config: Config) -> Config:
    """As CUTLASS's builder counts them. If no count is legal, the check will say why."""
    configs = [replace(config, stages=stages) for stages in range(MAX_STAGES, 1, -1)]
    illegal = subject.backend.rejections(problem, subject.gpu, configs)
    return next((each for place, each in enumerate(configs) if place not in illegal), configs[-1])


def _faults(timings: list[Timing], subject: Subject, check: Check) -> Iterator[tuple[int, str]]:
    """Of one problem's timings."""
    left = list(range(len(timings)))
    for _ in range(MAX_FAULTS_PER_PROBLEM):
        if not (fault := _first_fault([timings[index] for index in left], check)):
            return
        place, reason = fault
        if reason.startswith("problem"):
            yield from ((index, reason) for index in left)
            return
        faults = {left[place]: reason}
        if reason.startswith("config"):
            configs = {index: config for index in left if (config := timings[index].config)}
            indices, problem = list(configs), timings[0].problem
            illegal = subject.backend.rejections(problem, subject.gpu, list(configs.values()))
            faults |= {indices[row]: f"config: {why}" for row, why in illegal.items()}
        yield from faults.items()
        left = [index for index in left[place:] if index not in faults]
    reason = f"follows {MAX_FAULTS_PER_PROBLEM} bad timings of its problem"
    yield from ((index, reason) for index in left)


def _first_fault(timings: Sequence[Timing], check: Check) -> tuple[int, str] | None:
    try:
        check(timings)
    except InputError as error:
        if not (location := _LOCATION.fullmatch(error.field)):
            raise
        return int(location[1]), f"{location[2]}: {error.reason}"
    return None
