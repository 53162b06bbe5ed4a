"""The GEMMs in a text or a file, whose format is recognised from its content."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from gemmwise._fields import MAX_SIZE, shown
from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats import _text, hugging_face, profiler_trace, tunableop
from gemmwise.formats._listing import UNNAMED, Listing, Options, Work
from gemmwise.formats.cutlass import problem_list, profiler
from gemmwise.formats.shape_lists import parse_document, read_list
from gemmwise.shapes import MAX_BYTES, MAX_ROWS, MAX_TRACE_BYTES, ShapeList

Content = str | bytes | os.PathLike[str]
"""A text, a file's bytes, or its path as a `Path`."""


def read_shapes(
    content: Content,
    *,
    precision: str | None = None,
    layout: str | None = None,
    tokens: Iterable[int] | None = None,
    tensor_parallel: int = 1,
) -> ShapeList:
    """The GEMMs in a typed shape, a list of shapes, a TunableOp file, a `torch.profiler` trace,
    CUTLASS's problem list or a Hugging Face `config.json`. Give a file as its bytes or a `Path`.

    `precision` and `layout` apply where it gives none, and are otherwise bf16 and TN. For a model
    they outrank its own. The other two apply only to a model.
    """
    with open_content(content) as stream:
        return read_stream(stream, Options(precision, layout, tokens, tensor_parallel))


def read_shapes_from(
    stream: BinaryIO,
    *,
    precision: str | None = None,
    layout: str | None = None,
    tokens: Iterable[int] | None = None,
    tensor_parallel: int = 1,
    max_bytes: int = MAX_TRACE_BYTES,
) -> ShapeList:
    """As `read_shapes`, for an import: a precision or layout that is neither given nor in the
    file is an InputError of that field, and a table's bad rows are skipped."""
    options = Options(precision, layout, tokens, tensor_parallel, importing=True)
    return read_stream(stream, options, max_bytes)


def read_stream(stream: BinaryIO, options: Options, max_bytes: int = MAX_TRACE_BYTES) -> ShapeList:
    """`max_bytes` bounds a trace, which alone is not held in memory."""
    chunks = _text.text_chunks(stream, UNNAMED, max_bytes)
    return _read(chunks, Listing(UNNAMED, options), MAX_BYTES, MAX_ROWS)


def read_work(
    path: str | os.PathLike[str],
    defaults: Mapping[str, Any],
    report: Callable[[ShapeList], None] = lambda listed: None,
) -> list[Work]:
    """The file's distinct problems in order, each with its config, or None if it names none.

    `defaults` are fields of `Options`. `report` is shown what was assumed and skipped.
    """
    # A discovery set may be far longer than a workload.
    listing = Listing(str(path), Options(**defaults), max_entries=MAX_SIZE)
    with Path(path).open("rb") as stream:
        chunks = _text.text_chunks(stream, listing.name, MAX_TRACE_BYTES)
        listed = _read(chunks, listing, _text.MAX_TEXT_BYTES, MAX_SIZE)
    report(listed)
    return listing.work or list(dict.fromkeys((each.problem, None) for each in listed.entries))


def open_content(content: object) -> BinaryIO:
    if isinstance(content, os.PathLike):
        return Path(content).open("rb")
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if not isinstance(data, bytes):
        raise InputError(UNNAMED, f"got {shown(content)}; give a text, a file's bytes or a Path")
    return io.BytesIO(data)


def in_file(error: InputError, name: str) -> InputError:
    """An error of `read_shapes`, naming the file that it read."""
    if error.field.startswith(UNNAMED):
        return type(error)(name + error.field.removeprefix(UNNAMED), error.reason)
    return type(error)(name, str(error))


def _read(chunks: Iterator[str], listing: Listing, max_chars: int, max_rows: int) -> ShapeList:
    head: list[str] = []
    try:
        _gather(head, chunks, MAX_BYTES)
    except _text.CutShortError:
        if not profiler_trace.is_trace("".join(head)):
            raise
    if profiler_trace.is_trace("".join(head)):
        return profiler_trace.read_trace(itertools.chain(head, chunks), listing)
    if _gather(head, chunks, max_chars) > max_chars:
        raise TooLargeError(
            listing.name, f"is over {max_chars // 2**20} MiB, and is no profiler trace; split it"
        )
    content = "".join(head)
    if tunableop.is_tunableop(content):
        return tunableop.read_tunableop(content, listing)
    if profiler.is_report(content):
        return profiler.read_problems(content, listing)
    document = parse_document(content, listing.name)
    if hugging_face.is_config(document):
        return hugging_face.read_model(document, listing.options)
    if problem_list.is_problem_list(document):
        return problem_list.read_problem_list(document, listing, max_rows)
    return read_list(document, listing, max_rows)


def _gather(gathered: list[str], chunks: Iterator[str], limit: int) -> int:
    """Add chunks until they end or pass the limit. Gives the length of all that is gathered."""
    length = sum(map(len, gathered))
    while length <= limit and (chunk := next(chunks, "")):
        gathered.append(chunk)
        length += len(chunk)
    return length
