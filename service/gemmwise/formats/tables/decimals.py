"""Numbers with a decimal point or a decimal comma, which only a whole column tells apart."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gemmwise.formats.headings import field_of
from gemmwise.formats.source import QuestionError
from gemmwise.formats.tables.rows import Row
from gemmwise.formats.typed import SIZE_FIELDS
from gemmwise.types.checks import shown

_EITHER = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_SEPARATOR = r"(?P<by>[%s'\s\N{RIGHT SINGLE QUOTATION MARK}])"
_WHOLE = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}{_SEPARATOR}[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*)"
_FORMS = {
    mark: re.compile(
        rf"(?P<whole>[+-]?{_WHOLE % other})(?:[{mark}](?P<part>[0-9]*))?(?P<power>[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_GROUPING = re.compile(r"[^0-9+-]")


class Decimals:
    """The first rows' numbers decide what `1.234` or `1,234` means in their column."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._marks: defaultdict[str, set[str]] = defaultdict(set)
        for row in rows:
            for heading, cell in zip(row.headings, row.cells, strict=False):
                text = cell.rstrip("mnus\N{MICRO SIGN} ")
                marks = [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
                self._marks[heading].update(marks if len(marks) == 1 else ())
        self._has_commas = {","} in self._marks.values()

    def read(self, text: str, row: Row, place: int) -> float | str:
        """What is no number comes back unchanged."""
        marks = self._marks_for(text, row, place) if _EITHER.fullmatch(text) else ".,"
        for mark in marks:
            if (parts := _FORMS[mark].fullmatch(text)) and (
                (whole := _GROUPING.sub("", parts["whole"])).strip("+-") or parts["part"]
            ):
                return float(f"{whole}.{parts['part'] or 0}{parts['power'] or ''}")
        return text

    def without_points(self, row: Row) -> list[str]:
        """A cell for each heading. Beside decimal commas, a size's point marks thousands."""
        cells = row.cells + [""] * (len(row.headings) - len(row.cells))
        for place, heading in enumerate(row.headings if self._has_commas else ()):
            is_size = row.delimiter == ";" and field_of(heading)[0] in (*SIZE_FIELDS, "repeat")
            if is_size and _EITHER.fullmatch(cells[place]):
                cells[place] = cells[place].replace(".", "")
        return cells

    def _marks_for(self, text: str, row: Row, place: int) -> str:
        if len(marks := self._marks.get(row.headings[place], ())) == 1:
            return "".join(marks)
        # Spreadsheets separate by semicolons exactly where they write decimal commas.
        if not marks and (usual := "," if row.delimiter == ";" else ".") in text:
            return usual
        raise QuestionError(
            "time",
            f"got {shown(text)}, whose {'point' if '.' in text else 'comma'} may mark decimals or "
            "thousands; save the file with commas between cells and decimal points in numbers",
        )
