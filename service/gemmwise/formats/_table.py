"""CSV as spreadsheets save it: any delimiter, with titles, comments and totals around the rows."""

import csv
import functools
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gemmwise.errors import InputError
from gemmwise.formats.typed import SIZE_FIELDS

_DELIMITERS = ",;\t| "
HEADER_WITHIN_LINES = 50
# A comment or a sum, but not a spreadsheet's error such as #REF!
_NOT_DATA = re.compile(
    r"\s*(#(?![A-Z/0]+[!?]|N/A)|((grand |sub)?total|sum|summe|somme|gesamt):?\s*$)", re.IGNORECASE
)
_POINTED = re.compile(r"\s*[1-9][0-9]{0,2}\.[0-9]{3}\s*")
# Not 1,234, whose comma may mark thousands.
_DECIMAL_COMMA = re.compile(
    r'(?:^|;)"?(?:0,[0-9]+|[0-9.]+,(?:[0-9]{1,2}|[0-9]{4,}))"?(?:;|$)', re.M
)

Namer = Callable[[str], str | None]
"""From a heading to its column's name, or None for a column that is not read."""


def plain_name(heading: str) -> str:
    """`Tile M` as `tile_m`, and `Runtime (us)` as `runtime_us`."""
    return re.sub(r"[\s\-_()\[\]]+", "_", heading.strip().strip('"').casefold()).strip("_")


@dataclass(frozen=True)
class Table:
    name: str
    delimiter: str
    headings: list[str]
    columns: list[str | None]
    _namer: Namer
    _header_line: int
    _body: str

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data with its line in the file, padded to the header's length."""
        width = len(self.columns)
        named = [place for place, column in enumerate(self.columns) if column]
        name_of = functools.cache(self._namer)
        rows = csv.reader(io.StringIO(self._body), delimiter=self.delimiter, skipinitialspace=True)
        # Beside decimal commas, a point marks thousands.
        has_commas = self.delimiter == ";" and _DECIMAL_COMMA.search(self._body)
        pointed = [place for place in named if has_commas and self.columns[place] in SIZE_FIELDS]
        try:
            for row in rows:
                row += [""] * (width - len(row))
                if not any(row[place].strip() for place in named) or _NOT_DATA.match(row[0]):
                    continue
                for place in pointed:
                    if _POINTED.fullmatch(row[place]):
                        row[place] = row[place].replace(".", "")
                if not all(name_of(row[place]) == self.columns[place] for place in named):
                    yield self._header_line + rows.line_num, row
        except csv.Error as error:
            line = self._header_line + rows.line_num
            raise InputError(f"{self.name}, line {line}", str(error)) from None

    def check_width(self, row: list[str]) -> None:
        if "".join(row[len(self.columns) :]).strip():
            raise InputError("row", "has more cells than the header; quote or remove them")


def find_table(
    content: str, name: str, namer: Namer, is_header: Callable[[set[str | None], str], bool]
) -> Table | None:
    """The table under the first line whose columns, with some delimiter, satisfy `is_header`."""
    lines = content.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES]
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            try:
                headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            columns = list(map(namer, headings))
            if is_header(set(columns), delimiter):
                if repeated := [c for c in columns if c and columns.count(c) > 1]:
                    raise InputError(name, f"has two columns for {repeated[0]}; remove one")
                body = (content + "\n").split("\n", number)[-1]
                return Table(name, delimiter, headings, columns, namer, number, body)
    return None
