"""Sifts a file's timings: unlike a committed batch, a file is not refused for a bad row."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence

from gemmwise.errors import InputError
from gemmwise.formats.timings_file import TimingsFile
from gemmwise.records import Skipped
from gemmwise.timing import Timing

# Each fault costs another check of its line, and so many discredit the rest of it.
MAX_FAULTS_PER_LINE = 16
_LOCATION = re.compile(r"timings\[(\d+)\]\.?(.*)")


def sift(
    file: TimingsFile, check: Callable[[Sequence[Timing]], None]
) -> tuple[list[Timing], list[Skipped]]:
    """The timings that pass, and the others. `check` raises for the first bad one it is given."""
    sound: list[Timing] = []
    faults: Counter[tuple[int, str]] = Counter()
    numbered = zip(file.line_numbers, file.batch.timings, strict=True)
    for line, pairs in itertools.groupby(numbered, key=lambda pair: pair[0]):
        unchecked = [timing for _, timing in pairs]
        for _ in range(MAX_FAULTS_PER_LINE):
            index, reason = _first_fault(unchecked, check)
            sound += unchecked[:index]
            unchecked = unchecked[index + 1 :]
            if reason:
                faults[line, reason] += 1
            if not unchecked:
                break
        else:
            faults[line, f"follows {MAX_FAULTS_PER_LINE} bad timings of its problem"] = len(
                unchecked
            )
    skipped = [Skipped(line, reason, count) for (line, reason), count in faults.items()]
    if file.torn_line is not None:
        skipped.append(Skipped(file.torn_line, "the file ends in the middle of this line", 0))
    return sound, skipped


def _first_fault(
    timings: Sequence[Timing], check: Callable[[Sequence[Timing]], None]
) -> tuple[int, str | None]:
    try:
        check(timings)
    except InputError as error:
        if not (location := _LOCATION.fullmatch(error.field)):
            raise
        return int(location[1]), f"{location[2]}: {error.reason}"
    return len(timings), None
