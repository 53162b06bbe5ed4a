"""What the readers of shapes share: the caller's options, and a tally of what a file holds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from gemmwise._fields import whole_number
from gemmwise.config import Config
from gemmwise.errors import InputError, TooLargeError
from gemmwise.layout import parse_layout
from gemmwise.precision import parse_precision
from gemmwise.problem import Problem
from gemmwise.records import ShapeEntry, Skipped
from gemmwise.shapes import MAX_ENTRIES, ShapeFormat, ShapeList

Work = tuple[Problem, Config | None]

UNNAMED = "shapes"
"""What errors call content that came from no file."""
MAX_SKIPPED = 1000
_USUAL = {"precision": "bf16", "layout": "TN"}


class MissingFactError(InputError):
    """Its field is the option that would supply what the file lacks."""


@dataclass(frozen=True)
class Options:
    precision: str | None = None
    layout: str | None = None
    tokens: Iterable[int] | None = None
    tensor_parallel: int = 1
    importing: bool = False
    """An import asks for a precision or layout that is missing, and skips a table's bad rows."""

    def __post_init__(self) -> None:
        # Or a line would be blamed for them.
        if self.precision is not None:
            parse_precision(self.precision)
        if self.layout is not None:
            parse_layout(self.layout)

    def fact(self, name: Literal["precision", "layout"]) -> str:
        """For a problem whose file does not state it."""
        given: str | None = getattr(self, name)
        if given is None and self.importing:
            raise MissingFactError(
                name, f"is not stated in the file; give it, such as {_USUAL[name]}"
            )
        return _USUAL[name] if given is None else given


class Listing:
    def __init__(self, name: str, options: Options, max_entries: int = MAX_ENTRIES) -> None:
        self.name, self.options, self._max_entries = name, options, max_entries
        self._repeats: Counter[tuple[str | None, Problem]] = Counter()
        self._notes: dict[str, None] = {}
        self._skipped: dict[object, Skipped] = {}
        self._work: dict[Work, None] = {}

    @property
    def work(self) -> list[Work]:
        """The distinct problems in order, each with its config, or None if it names none."""
        return list(self._work)

    def add(
        self,
        problem: Problem,
        name: str | None = None,
        repeat: int | None = 1,
        config: Config | None = None,
    ) -> None:
        """A `repeat` of None counts once, however often the problem is added."""
        self._repeats[name, problem] += repeat or (name, problem) not in self._repeats
        self._work[problem, config] = None
        if len(self._repeats) > self._max_entries:
            raise TooLargeError(
                self.name, f"has over {self._max_entries:,} distinct GEMMs; split it"
            )

    def note(self, text: str) -> None:
        self._notes[text] = None

    def skip(self, line: int, reason: str, *, by_reason: bool = False) -> None:
        key: object = reason if by_reason else (line, reason)
        if key not in self._skipped and len(self._skipped) >= MAX_SKIPPED - 1:
            key, reason = None, "further ones, from this line on"
        before = self._skipped.get(key, Skipped(line, reason, 0))
        self._skipped[key] = replace(before, count=before.count + 1)

    def finish(self, form: ShapeFormat, if_empty: str) -> ShapeList:
        skipped = tuple(sorted(self._skipped.values(), key=lambda each: each.line))
        if not self._repeats:
            if skipped:
                raise InputError(f"{self.name}, line {skipped[0].line}", skipped[0].reason)
            raise InputError(self.name, if_empty)
        entries = tuple(
            ShapeEntry(name=name, problem=problem, repeat=whole_number("repeat", repeat))
            for (name, problem), repeat in self._repeats.items()
        )
        return ShapeList("list", entries, tuple(self._notes), form, skipped)
