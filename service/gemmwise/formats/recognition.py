"""Tells from a file's content what it holds, and reads it."""

import re
from collections.abc import Callable, Iterable, Iterator

from gemmwise.errors import InputError
from gemmwise.formats import (
    inductor_log,
    profiler_trace,
    timings_file,
    timings_json,
    timings_table,
    triton_cache,
)
from gemmwise.formats._listing import UNNAMED, MissingFactError
from gemmwise.formats.cutlass import profiler
from gemmwise.formats.shapes import read_shapes_from
from gemmwise.formats.source import Facts, Finding, Source, lacking
from gemmwise.records import ImportReport

TIMINGS_FILE, INDUCTOR_LOG, TRITON_CACHE = "timings_file", "inductor_log", "triton_cache"
TIMINGS_CSV, TIMINGS_JSON = "timings_csv", "timings_json"
READERS: dict[str, Callable[[Source, Facts], Iterator[Finding]]] = {
    TIMINGS_FILE: timings_file.read,
    INDUCTOR_LOG: inductor_log.read,
    TRITON_CACHE: triton_cache.read,
    profiler.FORMAT: profiler.read,
    TIMINGS_CSV: timings_table.read,
    TIMINGS_JSON: timings_json.read,
}

_HEAD_CHARACTERS = 2**18
_ARCHIVES = re.compile(rb"PK\x03\x04|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xd0\xcf\x11\xe0|PAR1")
_NO_TIMINGS = "has no AUTOTUNE block of Inductor's and no table of timings"


def timings_format(source: Source, facts: Facts) -> str | None:
    """A key of `READERS`, or None for a file without timings."""
    source.stream.seek(0)
    if _ARCHIVES.match(source.stream.read(16)):
        raise InputError(
            source.name, "is an archive or a workbook; give text, plain or gzipped, such as CSV"
        )
    head = source.head(_HEAD_CHARACTERS)
    if timings_file.is_timings_file(head):
        return TIMINGS_FILE
    if triton_cache.is_cache(head):
        return TRITON_CACHE
    if profiler_trace.is_trace(head):
        return None
    if profiler.is_report(head):
        return profiler.FORMAT
    if timings_json.is_timings(head, facts):
        return TIMINGS_JSON
    if timings_table.is_table(head, source.name, facts):
        return TIMINGS_CSV
    return INDUCTOR_LOG if inductor_log.holds_a_block(source) else None


def report_shapes(
    source: Source, facts: Facts, tokens: Iterable[int] | None, tensor_parallel: int
) -> ImportReport:
    """For a file without timings, which leaves nothing to store."""
    source.stream.seek(0)
    try:
        listed = read_shapes_from(
            source.stream,
            precision=facts.precision,
            layout=facts.layout,
            tokens=tokens,
            tensor_parallel=tensor_parallel,
            max_bytes=source.max_bytes,
        )
    except InputError as error:
        if error.field in ("precision", "layout") and isinstance(error, MissingFactError):
            raise lacking(error.field) from None
        if error.field in ("tokens", "tensor_parallel"):
            raise
        cause = str(error).removeprefix(UNNAMED).lstrip(":, ")
        raise InputError(source.name, f"{_NO_TIMINGS}. Read as shapes: {cause}") from None
    return ImportReport(
        format=listed.format,
        skipped=listed.skipped,
        total_skipped=sum(skip.count for skip in listed.skipped),
        notes=listed.notes,
        shapes=listed.entries,
    )
