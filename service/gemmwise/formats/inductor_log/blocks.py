"""Gathers a log's records into AUTOTUNE blocks, although processes may write theirs at once.

A prefix tells processes apart. Where there is none, each line is weighed against every block that
could have written it, and a choice is kept only if all of those timed the same problem. Its
percentage rules most out, as that is the best time of its own block divided by its time.
"""

import itertools
import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gemmwise.formats.inductor_log.lines import DIGITS, Record, writer_of
from gemmwise.types.reports import Skipped

MIXED = (
    "processes wrote different blocks at once, and nothing tells their lines apart; "
    "have the launcher label them, as torchrun --tee 3 and srun --label do"
)
_STRAY = (
    "its percentage is of another block's best time, so lines are missing before it; under Ray, "
    "set RAY_DEDUP_LOGS=0"
)
_HEADLESS = "its AUTOTUNE line is missing"
# Past any of these, what has waited longest is taken as it is.
_MAX_WRITERS = 4096
_MAX_OPEN_BLOCKS = 256
_MAX_HELD_CHOICES = 100_000
# After so many blocks in turn, one that still has no choices was cut out of the log.
_BLOCKS_IN_TURN = 64
_STEPS = ("strides", "dtypes", "best")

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

    @property
    def best(self) -> float:
        return (self.percent or 0) / 100 * self.ms

    def is_of(self, best: float, other_ms: float = 0) -> bool:
        """Whether its percentage is of this time, within half a last digit of each figure."""
        if self.percent is None or not math.isfinite(self.ms):
            return True
        return abs(self.best - best) <= 2.01 * 0.00005 + 0.00051 * (self.ms + other_ms)


@dataclass(eq=False)
class Block:
    line: int
    header: str
    maybe: dict[str, set[str]] = field(default_factory=lambda: {step: set() for step in _STEPS})
    """For each of its first lines, all that it may have been."""
    strides: str | None = None
    dtypes: str | None = None
    choices: list[Choice] = field(default_factory=list)
    slowest: float = 0
    """Of the choices that are surely its own, which come fastest first."""
    tried: int = 0
    """How many choices Inductor timed, of which it may show only the fastest."""
    overlaps: bool = False

    def subject(self) -> tuple[str, str | None, str | None] | None:
        """None if it is in doubt."""
        is_certain = len(self.maybe["strides"]) < 2 and len(self.maybe["dtypes"]) < 2
        return (self.header, self.strides, self.dtypes) if is_certain else None

    def could_hold(self, choice: Choice) -> bool:
        bests = (best for best in map(float, self.maybe["best"]) if not choice.ms < best)
        is_in_order = not choice.ms < self.slowest
        return is_in_order and self.is_of_kind(choice) and any(map(choice.is_of, bests))

    def is_of_kind(self, choice: Choice) -> bool:
        return choice.name[:7] != "triton_" or ("bmm" in choice.name) == ("bmm" in self.header)


class _Stream:
    """One writer's blocks, until as many have ended as have begun."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.unended = self._in_turn = 0
        self._has_just_ended = False
        self._waiting: dict[str, list[Block]] = {step: [] for step in _STEPS}
        self._due = dict.fromkeys(_STEPS, 0)
        """At most so many of the blocks that may be waiting for a line really are."""

    def start(self, block: Block) -> None:
        block.overlaps = bool(self.blocks)
        self.blocks.append(block)
        self.unended += 1
        self._in_turn, self._has_just_ended = (self._in_turn + 1) * self._has_just_ended, False
        if self._in_turn >= _BLOCKS_IN_TURN:
            self._settle("best", 0)
        for step in _STEPS:
            self._waiting[step] = [*self._waiting[step][1 - _MAX_OPEN_BLOCKS :], block]
            self._due[step] += 1

    def describe(self, step: str, text: str, is_surely_due: bool = True) -> None:
        for block in self._waiting[step]:
            block.maybe[step].add(text)
            if step != "best" and not (block.choices or getattr(block, step)):
                setattr(block, step, text)
        self._settle(step, self._due[step] - is_surely_due)

    def add(self, choice: Choice, is_doubted: bool) -> str | None:
        """Gives the reason if it is left out."""
        owners = self.blocks
        if is_doubted or owners[-1].overlaps:
            owners = [block for block in owners if block.could_hold(choice)]
            if choice.percent in (100, None):
                # It may be a block's first, or tie with another block's.
                waiting = [block for block in self._waiting["best"] if block not in owners]
                self.describe("best", str(choice.ms), is_surely_due=not owners)
                described = [block for block in waiting if block.maybe["dtypes"]]
                owners += filter(lambda block: block.is_of_kind(choice), described or waiting)
        elif not owners[0].choices:
            self.describe("best", str(choice.ms))
        subjects = {block.subject() for block in owners}
        if len(subjects) != 1 or None in subjects:
            return MIXED if owners else _STRAY
        owner = owners[-1]
        owner.choices.append(choice)
        owner.overlaps |= len(owners) > 1
        owner.slowest = owner.slowest if len(owners) > 1 else choice.ms
        return None

    def end(self, tried: int) -> None:
        self.unended, self._has_just_ended = self.unended - 1, True
        self.blocks[-1].tried = 0 if self.blocks[-1].overlaps else tried
        self._settle("best", min(self._due["best"], self.unended))

    def _settle(self, step: str, due: int) -> None:
        # A block has its strides before its dtypes, and those before its choices, or never.
        for each in _STEPS[: _STEPS.index(step) + 1] if due <= 0 else (step,):
            self._due[each] = max(due, 0)
            self._waiting[each] = self._waiting[each] if due > 0 else []


def blocks(records: Iterable[Record]) -> Iterator[Block | Skipped]:
    streams: dict[str, _Stream] = {}
    fresh: list[tuple[str, Block]] = []
    held = 0
    for line, kind, prefix, body in records:
        writer = writer_of(prefix)
        choice = _choice(line, body) if kind == "choice" else None
        if kind == "header":
            fresh.append((writer, Block(line, _text(body).partition(")")[0])))
            yield from (block for _, block in fresh[:-_MAX_OPEN_BLOCKS])
            del fresh[:-_MAX_OPEN_BLOCKS]
            continue
        is_start = choice.percent == 100 if choice else kind != "footer"
        owner = _claim(writer, is_start, fresh, streams)
        if (stream := streams.get(owner)) is None:
            yield from [Skipped(line, _HEADLESS, 1)] if choice else ()
            continue
        if choice:
            if reason := stream.add(choice, owner != writer or "across cluster]" in body):
                yield Skipped(line, reason, 1)
            held += not reason
        elif kind == "footer":
            stream.end(int(found[1]) if (found := _COUNT.search(body)) else 0)
        else:
            stream.describe(kind, _text(body).strip())
        done, stream.blocks = stream.blocks[:-_MAX_OPEN_BLOCKS], stream.blocks[-_MAX_OPEN_BLOCKS:]
        if stream.unended <= 0:
            done += streams.pop(owner).blocks
        elif len(streams) > _MAX_WRITERS or held > _MAX_HELD_CHOICES:
            done += streams.pop(next(iter(streams))).blocks
        held -= sum(len(block.choices) for block in done)
        yield from _without_strays(done)
    yield from _without_strays(block for stream in streams.values() for block in stream.blocks)
    yield from (block for _, block in fresh)


def _claim(
    writer: str, is_start: bool, fresh: list[tuple[str, Block]], streams: dict[str, _Stream]
) -> str:
    """Whose stream a line belongs to. The headers that turn out to be of that stream join it."""
    # A header may follow a test's name or a progress bar on the same line.
    near = [each for each in fresh if each[0].startswith(writer) or each[0].endswith(f" {writer}")]
    own = [each for each in near if is_start or each[0] == writer]
    if not own and writer not in streams:
        if not writer and len(streams) == 1 and not (fresh and is_start):
            return next(iter(streams))  # Wrapping can leave a long prefix on a line of its own.
        # A prefix with a counter in it is never the same twice.
        writer = DIGITS.sub("#", writer)
        own = [each for each in fresh if DIGITS.sub("#", each[0]) == writer]
        own = (own or fresh[:1] * (len(fresh) == 1)) if is_start else []
    for each in own:
        fresh.remove(each)
        streams.setdefault(writer, _Stream()).start(each[1])
    return writer


def _without_strays(done: Iterable[Block]) -> Iterator[Block | Skipped]:
    """Where a log has lost a stretch, one block's start runs on into another's end."""
    for block in done:
        timed = [each for each in block.choices if each.percent and each.ms < math.inf]
        # Two in a row must agree on another best time, since one alone may be a typo.
        for one, other in itertools.pairwise(() if block.overlaps else timed):
            is_apart = not (one.is_of(timed[0].best) or other.is_of(timed[0].best))
            if is_apart and one.percent != other.percent and other.is_of(one.best, one.ms):
                place = block.choices.index(one)
                yield Skipped(one.line, _STRAY, len(block.choices) - place)
                del block.choices[place:]
                break
        yield block


def _text(body: str) -> str:
    return _REPEATED.sub("", found[0]) if (found := _TEXT.match(body)) else ""


def _choice(line: int, body: str) -> Choice:
    found = _CHOICE.match(body)
    assert found, "a choice's record starts with its name and time"
    percent = float(found[3]) if found[3] else None
    # Without the spaces that wrapping adds or drops. Equal texts are shared.
    parameters = sys.intern("".join(_text(body[found.end() :]).split()))
    return Choice(line, found[1], float(found[2]), percent, parameters)
