"""Gathers a log's records into AUTOTUNE blocks, although processes may write theirs at once.

A prefix tells processes apart. Where there is none, a choice's percentage does: it is the best
time of its own block divided by its time.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gemmwise.formats.inductor_log.lines import DIGITS, Record, writer_of
from gemmwise.records import Skipped

SHOWN_BY_DEFAULT = 10
MIXED = (
    "processes wrote different blocks at once, and nothing tells their lines apart; "
    "have the launcher label them, as torchrun --tee 3 and srun --label do"
)
_STRAY = (
    "its percentage is of another block's best time, so lines are missing before it; under Ray, "
    "set RAY_DEDUP_LOGS=0"
)
# Past any of these, the block that has waited longest is taken as it is.
_MAX_WRITERS = 4096
_MAX_OPEN_BLOCKS = 16
_MAX_HELD_CHOICES = 100_000

_CHOICE = re.compile(r"(\w+)\s+([0-9.]+|inf|nan) ?m?s\s+(?:([0-9]{1,3}(?:\.[0-9]+)?)%)?")
_COUNT = re.compile(r"for ([0-9]{1,9}) choices")
# Ray prints such a line late, in place of all that differed from it only in their numbers.
_REPEATED = re.compile(r"\[repeated [0-9]+x across cluster\].*")
# Where JSON's string ends, so does the record.
_TEXT = re.compile(r'[^"]{0,1000}')


class Choice(NamedTuple):
    line: int
    name: str
    ms: float
    percent: float | None
    parameters: str
    is_late: bool

    def shares_best_with(self, other: "Choice") -> bool:
        """Whether both percentages are of one time, as far as their digits tell."""
        ours, theirs = ((each.percent or 0) / 100 * each.ms for each in (self, other))
        return abs(ours - theirs) <= _rounding_ms(self.ms + other.ms)


@dataclass(eq=False)
class Block:
    line: int
    header: str
    strides: str | None = None
    dtypes: str | None = None
    choices: list[Choice] = field(default_factory=list)
    tried: int | None = None
    """How many choices Inductor timed, of which it may show only the fastest."""
    outlived: int = 0
    """How many of its writer's blocks have ended since it began."""
    overlaps: bool = False
    is_mixed: bool = False
    is_claimed: bool = False
    """Whether a second line has had its header's very prefix."""

    @property
    def subject(self) -> tuple[str, str | None, str | None]:
        return self.header, self.strides, self.dtypes

    def could_hold(self, choice: Choice) -> bool:
        if choice.percent is None or not math.isfinite(choice.ms):
            return bool(self.choices)
        if not self.choices:
            return choice.percent == 100
        best = self.choices[0].ms
        error = abs(choice.percent / 100 * choice.ms - best)
        return choice.ms >= best and error <= _rounding_ms(choice.ms)


def blocks(records: Iterable[Record]) -> Iterator[Block | Skipped]:
    gatherer = _Gatherer()
    for record in records:
        gatherer.take(record)
        if gatherer.done:
            yield from _without_strays(gatherer.done)
            gatherer.done.clear()
    yield from _without_strays(block for held in gatherer.open.values() for block in held)


def _without_strays(done: Iterable[Block | Skipped]) -> Iterator[Block | Skipped]:
    """Where a log has lost a stretch, one block's start runs on into another's end."""
    for block in done:
        if isinstance(block, Skipped) or (place := _first_stray(block.choices)) is None:
            yield block
        else:
            strays, block.choices = block.choices[place:], block.choices[:place]
            yield from (block, Skipped(strays[0].line, _STRAY, len(strays)))


def _first_stray(choices: list[Choice]) -> int | None:
    """The first of two in a row that agree on another best time. One alone may be a typo."""
    timed = [(at, each) for at, each in enumerate(choices) if each.percent and each.ms < math.inf]
    for (place, one), (_, other) in itertools.pairwise(timed):
        is_apart = not any(each.shares_best_with(timed[0][1]) for each in (one, other))
        if is_apart and one.percent != other.percent and one.shares_best_with(other):
            return place
    return None


class _Gatherer:
    def __init__(self) -> None:
        self.open: dict[str, list[Block]] = {}
        """By writer, oldest first."""
        self.done: list[Block | Skipped] = []
        self._held_choices = 0

    def take(self, record: Record) -> None:
        writer = writer_of(record.prefix)
        if record.kind == "header":
            self._start(writer, Block(record.line, _text(record.body).partition(")")[0]))
        elif record.kind == "choice":
            self._add(writer, _choice(record))
        elif record.kind == "footer":
            self._finish(self._owner(writer), record.body)
        else:
            self._describe(self._owner(writer, is_start=True), record.kind, _text(record.body))
        while len(self.open) > _MAX_WRITERS or self._held_choices > _MAX_HELD_CHOICES:
            writer = next(iter(self.open))
            self._close(writer, self.open[writer][0])

    def _start(self, writer: str, block: Block) -> None:
        for other in self.open.setdefault(writer, []):
            other.overlaps = block.overlaps = True
        self.open[writer].append(block)
        if len(self.open[writer]) > _MAX_OPEN_BLOCKS:
            self._close(writer, self.open[writer][0])

    def _close(self, writer: str, block: Block) -> None:
        self._remove(writer, block)
        self._held_choices -= len(block.choices)
        self.done.append(block)

    def _remove(self, writer: str, block: Block) -> None:
        self.open[writer].remove(block)
        if not self.open[writer]:
            del self.open[writer]

    def _owner(self, writer: str, is_start: bool = False) -> str:
        """The writer whose blocks a line belongs to, which is usually its own."""
        own = self.open.get(writer, ())
        if own and not (is_start and all(block.choices for block in own)):
            own[-1].is_claimed = True
            return writer
        recent = zip(range(_MAX_OPEN_BLOCKS), reversed(self.open.items()), strict=False)
        unclaimed = [(other, held[-1]) for _, (other, held) in recent if not held[-1].is_claimed]
        # A prefix with a counter in it is never the same twice.
        pattern = DIGITS.sub("0", writer)
        alike = [other for other, _ in unclaimed if DIGITS.sub("0", other) == pattern]
        # A header may follow a test's name or a progress bar on the same line.
        fresh = [(other, block) for other, block in unclaimed if not block.choices]
        for other, block in fresh if is_start else ():
            if other != writer and (other.startswith(writer) or (len(fresh) == 1 and not alike)):
                self._remove(other, block)
                block.is_claimed = other.startswith(writer)
                self._start(writer, block)
                return writer
        if not writer and len(self.open) == 1:
            # Wrapping can leave a long prefix on a line of its own.
            return next(iter(self.open))
        return alike[0] if len(alike) == 1 and not own else writer

    def _describe(self, writer: str, kind: str, text: str) -> None:
        waiting = [
            block
            for block in self.open.get(writer, ())
            if getattr(block, kind) is None and not block.choices
        ]
        if kind == "dtypes":
            waiting = [block for block in waiting if block.strides] or waiting
        if waiting:
            _note_mixing(waiting)
            setattr(waiting[-1], kind, text.strip())

    def _add(self, writer: str, choice: Choice) -> None:
        owner = self._owner(writer, is_start=choice.percent == 100)
        held = self.open.get(owner, [])
        reason = MIXED if held and owner == writer else "its AUTOTUNE line is missing"
        if choice.is_late:
            reason = _STRAY
        if owner != writer or choice.is_late or any(block.overlaps for block in held):
            held = [block for block in held if block.could_hold(choice)]
            held = [b for b in held if not b.choices or b.choices[-1].ms <= choice.ms] or held
        if not held:
            self.done.append(Skipped(choice.line, reason, 1))
            return
        empty = [block for block in held if not block.choices]
        if len(held) > 1:
            # Strides come before choices, so a block that still lacks them is not this one's.
            empty = [block for block in empty if block.dtypes] or empty
            _note_mixing(empty)
            rivals = [block for block in held if block.choices] + empty[-1:]
            if len({block.subject for block in rivals}) > 1:
                self.done.append(Skipped(choice.line, MIXED, 1))
                return
        chosen = empty[-1] if empty else min(held, key=lambda block: len(block.choices))
        chosen.choices.append(choice)
        self._held_choices += 1

    def _finish(self, writer: str, text: str) -> None:
        tried = int(found[1]) if (found := _COUNT.search(text)) else None
        if started := [block for block in self.open.get(writer, ()) if block.choices]:
            whole = [b for b in started if len(b.choices) in (tried, SHOWN_BY_DEFAULT)]
            block = max(whole or started, key=lambda block: block.choices[-1].line)
            block.tried = tried
            self._close(writer, block)
        # Or a header whose block was cut out would cast doubt on every later one.
        for block in list(self.open.get(writer, ())):
            block.outlived += 1
            if block.outlived > _MAX_OPEN_BLOCKS:
                self._close(writer, block)


def _rounding_ms(ms: float) -> float:
    """Half a last digit of two times, and of percentages that are applied to `ms`."""
    return 2.01 * 0.00005 + 0.00051 * ms


def _note_mixing(candidates: list[Block]) -> None:
    if len({(block.subject, block.is_mixed) for block in candidates}) > 1:
        for block in candidates:
            block.is_mixed = True


def _text(body: str) -> str:
    return _REPEATED.sub("", found[0]) if (found := _TEXT.match(body)) else ""


def _choice(record: Record) -> Choice:
    found = _CHOICE.match(record.body)
    assert found, "a choice's record starts with its name and time"
    percent = float(found[3]) if found[3] else None
    parameters = _squeezed(record.body[found.end() :][:1000])
    is_late = "across cluster]" in record.body
    return Choice(record.line, found[1], float(found[2]), percent, parameters, is_late)


@functools.lru_cache(maxsize=8192)
def _squeezed(parameters: str) -> str:
    """Without the spaces that wrapping adds or drops. The cache lets equal texts be shared."""
    return "".join(_text(parameters).split())
