"""The GEMMs in a text or a file, whose format is recognised from its content."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from gemmwise.formats import (
    cublaslt_log,
    hugging_face,
    inductor_log,
    profiler_trace,
    shape_lists,
    triton_cache,
    tunableop,
)
from gemmwise.formats.cutlass import profiler
from gemmwise.formats.listing import UNNAMED, Listing, Work
from gemmwise.formats.recognition import INDUCTOR_LOG, format_of
from gemmwise.formats.source import Facts, Source, parse_json
from gemmwise.types.checks import MAX_SIZE, shown
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.reports import ImportReport
from gemmwise.types.shapes import MAX_TRACE_BYTES, ShapeList

_STREAMED = {
    "profiler_trace": profiler_trace.read_trace,
    profiler.FORMAT: profiler.read_problems,
    INDUCTOR_LOG: inductor_log.read_problems,
    "tunableop": tunableop.read_problems,
    "cublaslt_log": cublaslt_log.read_problems,
    "triton_log": triton_cache.read_problems,
}
_TRACE_INSTEAD = "give a torch.profiler trace with record_shapes=True"
# Told apart only to say what they are, once they have failed as a list.
_UNUSABLE = {
    r"\A\s*(```|//).*\s+[\[{]": "is JSON after a code fence or a comment; remove that",
    r'"format": ?"gemmwise-': "holds results; give a discovery set or a list of shapes",
    '"configs_timings"': "is a file of Triton's cache, which only `gemmwise import` reads",
    r"cuBLAS \(v[\d. ]+\) function": "is cuBLAS's log; give cuBLASLt's, from CUBLASLT_LOG_LEVEL=2",
    r"(?i)(hipblaslt|rocblas)(-bench |\]\[)": f"is a log of ROCm's BLAS; {_TRACE_INSTEAD}",
    r"Self CPU %": f"is the profiler's printed table; {_TRACE_INSTEAD}",
    r"==PROF==|Kernel Name|Total Time \(ns\)": f"is a report of Nsight's; {_TRACE_INSTEAD}",
    r'^\s*\{[^{]*"\d+": ?\{\s*"BLOCK_': "is a serving engine's table of configs, without N and K",
}


def read_shapes(content: object, facts: Facts, max_bytes: int = MAX_TRACE_BYTES) -> ShapeList:
    with open_content(content) as stream:
        return list_shapes(Source(stream, UNNAMED, max_bytes), Listing(UNNAMED, facts))


def read_work(
    path: str | os.PathLike[str],
    defaults: Mapping[str, Any],
    report: Callable[[ShapeList], None] = lambda listed: None,
) -> list[Work]:
    """The file's distinct problems in order, each with its config, or None if it names none.

    `defaults` are fields of `Facts`. `report` is shown what was assumed and skipped.
    """
    # A discovery set may be far longer than a workload.
    listing = Listing(str(path), Facts(**defaults), False, MAX_SIZE, MAX_SIZE, MAX_SIZE)
    with open_content(Path(path)) as stream:
        listed = list_shapes(Source(stream, listing.name, MAX_TRACE_BYTES), listing)
    report(listed)
    return list(listing.work or dict.fromkeys((each.problem, None) for each in listed.entries))


def report_shapes(source: Source, facts: Facts) -> ImportReport:
    """For an import that leaves nothing to store."""
    try:
        listed = list_shapes(source, Listing(source.name, facts, is_import=True))
    except InputError as error:
        if not error.field.startswith(source.name) or type(error) is not InputError:
            raise
        cause = str(error).removeprefix(source.name).lstrip(":, ")
        lack = "has no AUTOTUNE block of Inductor's and no table of timings"
        raise InputError(source.name, f"{lack}. Read as shapes: {cause}") from None
    return ImportReport(
        format=listed.format,
        skipped=listed.skipped,
        total_skipped=sum(skip.count for skip in listed.skipped),
        notes=listed.notes,
        shapes=listed.entries,
    )


def list_shapes(source: Source, listing: Listing) -> ShapeList:
    if (form := format_of(source, listing.facts)) in _STREAMED:
        return _STREAMED[form](source, listing)
    if len(content := source.head(listing.max_bytes + 1)) > listing.max_bytes:
        reason = f"is over {listing.max_bytes >> 20} MiB, and is no profiler trace or log; split it"
        raise TooLargeError(source.name, reason)
    if hugging_face.is_config(document := parse_json(content)):
        return hugging_face.read_model(document, listing)
    try:
        return shape_lists.read(source, listing)
    except InputError:
        for telltale, reason in _UNUSABLE.items():
            if not listing.work and re.search(telltale, content):
                raise InputError(source.name, reason) from None
        raise


@contextmanager
def open_content(content: object) -> Iterator[BinaryIO]:
    """Seekable, so a pipe is copied. The caller's own stream is left open."""
    with ExitStack() as stack:
        if isinstance(content, os.PathLike):
            content = stack.enter_context(Path(content).open("rb"))
        elif isinstance(content, str):
            content = io.BytesIO(content.encode(errors="replace"))
        elif isinstance(content, bytes):
            content = io.BytesIO(content)
        if not isinstance(content, io.BufferedIOBase | tempfile.SpooledTemporaryFile):
            raise InputError(
                UNNAMED, f"got {shown(content)}; give a text, a file's bytes or a Path"
            )
        stream = cast(BinaryIO, content)
        if not stream.seekable():
            shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))
            stream = copy
        yield stream
