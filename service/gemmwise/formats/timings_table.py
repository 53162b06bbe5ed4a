"""Timings as a CSV table: a problem, a config and a runtime on each row."""

import itertools
from collections.abc import Iterator

from gemmwise.errors import InputError
from gemmwise.formats._decimals import Decimals
from gemmwise.formats._streamed_table import LONGEST_HEADER, read_rows, streamed_rows
from gemmwise.formats._table import HEADER_WITHIN_LINES, Table, find_table
from gemmwise.formats.shape_lists import names_sizes
from gemmwise.formats.source import Facts, Finding, Source, lacking
from gemmwise.formats.timings_rows import RowReader, column_of, holds_timings


def is_table(head: str, name: str, facts: Facts) -> bool:
    header = _header(head.split("\n", HEADER_WITHIN_LINES), name)
    return header is not None and holds_timings(header[2].headings, facts)


def read(source: Source, facts: Facts) -> Iterator[Finding]:
    """A bad row is skipped. What could make every row wrong raises InputError."""
    lines = list(itertools.islice(source.lines(), HEADER_WITHIN_LINES))
    if (header := _header(lines, source.name)) is None:
        raise InputError(source.name, "has no header; name the columns m, n, k, ..., runtime_s")
    number, text, table = header
    reader = RowReader(source.name, table.headings, facts)
    if (first := next(streamed_rows(source, number, text, _table), None)) is None:
        raise InputError(source.name, "holds no timings; give one on each row under the header")
    if missing := reader.missing_facts() + ["unit"] * reader.lacks_unit(first[1]):
        raise lacking(*missing)
    yield from reader.notes()

    column = (row[reader.time_at].strip() for _, row in streamed_rows(source, number, text, _table))
    times = Decimals("time", column, table.delimiter)
    rows = streamed_rows(source, number, text, _table)
    yield from read_rows(source, table, rows, lambda line, row: reader.read(line, row, times.read))


def _header(lines: list[str], name: str) -> tuple[int, str, Table] | None:
    """Its line's number and text, and the table that it heads."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], start=1):
        text = line.removesuffix("\n")
        if len(text) <= LONGEST_HEADER and (table := _table(text, name)):
            return number, text, table
    return None


def _table(content: str, name: str) -> Table | None:
    return find_table(content, name, column_of, names_sizes)
