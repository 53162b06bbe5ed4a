"""The rows of a table that may be too long to hold in memory."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator

from gemmwise.errors import InputError
from gemmwise.formats._decimals import AmbiguousError
from gemmwise.formats._table import Table
from gemmwise.formats.source import MAX_LINE_CHARACTERS, TORN, Finding, Found, Source
from gemmwise.records import Skipped

LONGEST_HEADER = 8192
_PIECE_CHARACTERS = 2**18


def streamed_rows(
    source: Source, header_line: int, header: str, find: Callable[[str, str], Table | None]
) -> Iterator[tuple[int, list[str]]]:
    """Reads each piece of the file as a table of its own, under the same header."""
    before = header_line - 1
    for piece in _pieces(source, header_line):
        table = find(f"{header}\n{piece}", source.name)
        assert table, "the header has been found once"
        torn = piece.count("\n") + 2 if _ends_short(piece, table) else None
        try:
            for line, row in table.rows():
                if line == torn:
                    source.cut_short = True
                else:
                    yield before + line, row
        except InputError as error:
            line = before + int(error.field.rpartition(" ")[2])
            raise InputError(f"{source.name}, line {line}", error.reason) from None
        before += piece.count("\n")


def read_rows(
    source: Source,
    table: Table,
    rows: Iterable[tuple[int, list[str]]],
    read: Callable[[int, list[str]], Found],
) -> Iterator[Finding]:
    """A bad row is skipped, but an ambiguous number puts the whole file in doubt."""
    line = 0
    for line, row in rows:
        try:
            table.check_width(row)
            yield read(line, row)
        except AmbiguousError as error:
            raise InputError(f"{source.name}, line {line}", str(error)) from None
        except InputError as error:
            yield Skipped(line, str(error), 1)
    if source.cut_short:
        yield Skipped(line + 1, TORN, 0)


def _ends_short(piece: str, table: Table) -> bool:
    """Whether the file stops within a row, which could pass for cuBLAS's for want of a config."""
    earlier, _, last = piece.rpartition("\n")
    if not (earlier and last):
        return False
    lines = (earlier.rpartition("\n")[2], last)
    try:
        whole, cut = (len(next(csv.reader([line], delimiter=table.delimiter))) for line in lines)
    except csv.Error:
        return False
    return cut < len(table.columns) <= whole


def _pieces(source: Source, header_line: int) -> Iterator[str]:
    """Whole lines, never cut between a cell's quotes."""
    lines: list[str] = []
    length = quotes = 0
    for line in itertools.islice(source.lines(), header_line, None):
        if source.cut_short and not line.endswith("\n"):
            break
        lines.append(line)
        length, quotes = length + len(line), quotes + line.count('"')
        if length > (MAX_LINE_CHARACTERS if quotes % 2 else _PIECE_CHARACTERS):
            yield "".join(lines)
            lines, length, quotes = [], 0, 0
    yield "".join(lines)
