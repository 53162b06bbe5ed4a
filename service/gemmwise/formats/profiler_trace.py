"""The GEMMs in a `torch.profiler` trace, read as a stream.

Only the events of GEMMs are parsed. That is many times faster than parsing all, and passes over
the names that the profiler fails to escape.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats import aten_calls
from gemmwise.formats._listing import Listing, MissingFactError
from gemmwise.formats._text import CutShortError
from gemmwise.problem import Problem
from gemmwise.shapes import ShapeList

MAX_CALLS = 2_000_000
_MAX_DAMAGED = 1000
_MAX_THREADS = 10_000
_MAX_REMEMBERED = 10_000
_EVENT_CHARS = 2**15
"""The most that a GEMM's event takes on either side of its name."""
_OBJECTS_BEFORE_NAME = 4
_ARGUMENTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")

_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[')
_BARE_EVENTS = re.compile(r'\s*\[\s*\{[^\]]{0,1000}"ph"\s*:')
_NAME = re.compile(rf'"aten::({"|".join(aten_calls.OPS)})"')
_END_OF_EVENTS = re.compile(r"\}\s*\]")
_DECODER = json.JSONDecoder(strict=False)


class _Call(NamedTuple):
    line: int
    op: str
    start: float
    end: float
    arguments: Any


def is_trace(head: str) -> bool:
    return bool(_BARE_EVENTS.match(head) or (re.match(r"\s*\{", head) and _EVENTS.search(head)))


def read_trace(chunks: Iterable[str], listing: Listing) -> ShapeList:
    outcomes: dict[str, Problem | str] = {}
    for call in _counted(_events(chunks, listing)):
        recorded = [call.arguments.get(name) for name in _ARGUMENTS]
        if (outcome := outcomes.get(key := f"{call.op}{recorded}")) is None:
            outcome = _outcome(call.op, recorded, listing)
            if len(outcomes) < _MAX_REMEMBERED and len(key) < 1000:
                outcomes[key] = outcome
        if isinstance(outcome, str):
            listing.skip(call.line, outcome, by_reason=True)
        else:
            listing.add(outcome, f"aten::{call.op}")
    return listing.finish(
        "profiler_trace",
        "is a trace without GEMMs; profile with ProfilerActivity.CPU and record_shapes=True, and "
        "without CUDA graphs or max-autotune, which hide the calls",
    )


def _outcome(op: str, recorded: list[Any], listing: Listing) -> Problem | str:
    try:
        return aten_calls.problem_of(op, aten_calls.arguments(*recorded), listing)
    except MissingFactError:
        raise
    except InputError as error:
        return f"in aten::{op}, {error.field} {error.reason}"


def _counted(events: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[_Call]:
    """Of calls that enclose each other, the one that is the GEMM. They come in order of start.

    Autocast and tensor subclasses call again with the real operands, so the inner call counts,
    unless it is just a step of the CPU's way to run a batched, scaled or grouped product.
    """
    open_calls: dict[str, _Call] = {}
    for line, event in events:
        start, length = _time(event.get("ts")), _time(event.get("dur"))
        arguments = event["args"] if isinstance(event.get("args"), dict) else {}
        call = _Call(line, event["name"].removeprefix("aten::"), start, start + length, arguments)
        thread = f"{event.get('pid')} {event.get('tid')}"
        if outer := open_calls.get(thread):
            if not outer.start <= start < outer.end:
                yield outer
            elif call.op in aten_calls.PLAIN and outer.op not in aten_calls.PLAIN:
                continue
        elif len(open_calls) == _MAX_THREADS:
            yield open_calls.pop(next(iter(open_calls)))
        open_calls[thread] = call
    yield from open_calls.values()


def _time(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return 0.0


def _events(chunks: Iterable[str], listing: Listing) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each GEMM's event, with the line of its name."""
    line, names, damaged, text = 1, 0, 0, ""
    for text, start, stop in _windows(chunks):
        for found in _NAME.finditer(text, start):
            if found.start() >= stop:
                break
            line, start = line + text.count("\n", start, found.start()), found.start()
            if (names := names + 1) > MAX_CALLS:
                raise TooLargeError(
                    listing.name, f"has over {MAX_CALLS:,} GEMM calls; profile fewer steps"
                )
            if (event := _object_around(text, start)) is None:
                if (damaged := damaged + 1) > _MAX_DAMAGED:
                    raise InputError(listing.name, "is a damaged trace; export it again")
                listing.skip(line, "an event is not valid JSON", by_reason=True)
            elif event.get("name") == f"aten::{found[1]}" and _is_call(event):
                yield line, event
        line += text.count("\n", start, stop)
    if not (text.rstrip().endswith(("}", "]")) and _END_OF_EVENTS.search(text)):
        listing.skip(line, "the trace was cut short here, so later calls are missing")


def _is_call(event: dict[str, Any]) -> bool:
    """Not its echo on a GPU's timeline, nor an arrow that points to it."""
    return event.get("ph") == "X" and event.get("cat") in ("cpu_op", "Operator", None)


def _windows(chunks: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    """Overlapping texts, each with its new part, which has room for an event on both sides."""
    text, start = "", 0
    # The trace's own end then shows that it was cut short.
    with contextlib.suppress(CutShortError):
        for chunk in chunks:
            text += chunk
            if (stop := len(text) - _EVENT_CHARS) > max(start, _EVENT_CHARS):
                yield text, start, stop
                text, start = text[stop - _EVENT_CHARS :], _EVENT_CHARS
    yield text, start, len(text)


def _object_around(text: str, place: int) -> dict[str, Any] | None:
    start = place
    for _ in range(_OBJECTS_BEFORE_NAME):
        if (start := text.rfind("{", max(place - _EVENT_CHARS, 0), start)) < 0:
            break
        with contextlib.suppress(ValueError, RecursionError):
            found, length = _DECODER.raw_decode(text[start : place + _EVENT_CHARS])
            if start + length > place:
                return dict(found)
    return None
