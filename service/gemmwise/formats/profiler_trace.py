"""The GEMMs in a `torch.profiler` trace, read as a stream."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import ijson

from gemmwise.formats import aten_calls
from gemmwise.formats.listing import Listing
from gemmwise.formats.source import MAX_LINE_CHARACTERS, MissingFactError, Source
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.problem import Problem
from gemmwise.types.shapes import ShapeList

MAX_CALLS = 2_000_000
_MAX_THREADS = 10_000
_MAX_REMEMBERED = 10_000
_MAX_EVENT_TOKENS = 900
_ARGUMENTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")

_BARE_EVENTS = re.compile(r'\s*\[\s*\{[^\]]{0,1000}"ph"\s*:')
TELLTALE = re.compile(rf'(?s)\A(?:{_BARE_EVENTS.pattern}|\s*\{{.*?"traceEvents"\s*:\s*\[)')
_NAMES = tuple(f"aten::{op}" for op in aten_calls.OPS)
_NAME = re.compile(f'("(?:{"|".join(_NAMES)})")')
_STEPS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


class _Call(NamedTuple):
    line: int
    op: str
    start: float
    end: float
    arguments: Any


def read_trace(source: Source, listing: Listing) -> ShapeList:
    outcomes: dict[str, Problem | str] = {}
    for call in _counted(_events(source, listing)):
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


def _events(source: Source, listing: Listing) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each GEMM's event, with the line of its name.

    ijson.items would build every event, and takes memory with the square of the nesting.
    """
    tokens, held = ijson.sendable_list(), list[tuple[str, Any]]()
    parser = ijson.basic_parse_coro(tokens)
    outside = 1 if _BARE_EVENTS.match(source.head()) else 2
    depth = named_at = calls = unparsed = 0
    line = 1
    for piece in _pieces(source):
        named_at = line if _NAME.fullmatch(piece) else named_at
        try:
            parser.send(piece.encode())
        except ijson.JSONError as error:
            reason = f"is not valid JSON ({str(error).splitlines()[0]}); export it again"
            raise InputError(f"{source.name}, line {line} or later", reason) from None
        line, unparsed = line + piece.count("\n"), 0 if tokens else unparsed + len(piece)
        for token in tokens:
            if len(held) < _MAX_EVENT_TOKENS:
                held.append(token)
            if (depth := depth + _STEPS.get(token[0], 0)) <= outside:
                if named_at and (event := _call_event(held)):
                    calls += 1
                    yield named_at, event
                held, named_at = [], 0
        tokens.clear()
        if calls > MAX_CALLS or unparsed > MAX_LINE_CHARACTERS:
            reason = f"has over {MAX_CALLS:,} GEMM calls, or a huge text; profile fewer steps"
            raise TooLargeError(listing.name, reason)
    with contextlib.suppress(ijson.JSONError):
        parser.close()
    if depth:
        listing.skip(line, "the trace was cut short here, so later calls are missing")


def _pieces(source: Source) -> Iterator[str]:
    """With each GEMM's name as a piece of its own, since the parser counts no lines."""
    rest = ""
    for chunk in source.chunks():
        *pieces, rest = _NAME.split(rest + chunk)
        yield from filter(None, [*pieces, rest[:-64]])
        rest = rest[-64:]
    yield from filter(None, [rest])


def _call_event(tokens: list[tuple[str, Any]]) -> dict[str, Any] | None:
    """Not a call's echo on a GPU's timeline, nor an arrow that points to it."""
    builder = ijson.ObjectBuilder()
    for token in tokens if tokens[0][0] == "start_map" else [("start_map", None)]:
        builder.event(*token)
    event: dict[str, Any] = builder.value
    is_call = event.get("ph") == "X" and event.get("cat") in ("cpu_op", "Operator", None)
    return event if is_call and event.get("name") in _NAMES else None
