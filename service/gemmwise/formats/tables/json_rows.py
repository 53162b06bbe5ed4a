"""A table's rows of cells, from JSON. The keys of each row are its headings."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from gemmwise.formats.headings import field_of
from gemmwise.formats.source import Source, parse_json
from gemmwise.formats.tables.rows import MAX_COLUMNS, Row

# Not an array as NumPy prints it.
IS_JSON = re.compile(r'(?!\s*\[\[ *[\d.]+ +\d)\s*(\{|\[\s*[\[\]{"])')
LISTS = ("entries", "problems", "timings", "shapes", "results", "rows", "data")
_MAX_DEPTH = 3


def json_rows(source: Source) -> Iterator[Row]:
    """An object on each line, a list, or an object that holds a list beside what its rows share."""
    lines = ((number, line) for number, line in enumerate(source.lines(), start=1) if line.strip())
    if len(first := list(itertools.islice(lines, 2))) == 2 and parse_json(first[0][1]):
        for number, line in itertools.chain(first, lines):
            value = parse_json(line)
            yield _row(value or line.strip(), number)._replace(is_broken=value is None)
        return
    document = source.json()
    shared = document if isinstance(document, dict) else {}
    lists = [key for key, value in shared.items() if isinstance(value, list)]
    tables = [key for key in lists if any(isinstance(row, dict | list) for row in shared[key])]
    is_sole = len(tables) == 1 and not any(field_of(key)[0] in ("m", "shape") for key in shared)
    key = next((key for key in LISTS if key in lists), tables[0] if is_sole else None)
    entries = shared.pop(key) if key else [document] if shared else document
    header = shared.pop("columns") if key and "columns" in lists else []  # As pandas splits it.
    for number, entry in enumerate(entries, start=1):
        if header and isinstance(entry, list):
            entry = dict(zip(map(str, header), entry, strict=False))
        fields = entry if isinstance(entry, dict) else {"shape": entry}
        yield _row(shared | fields if shared else entry, 1, number)


def _row(value: Any, line: int, entry: int = 0) -> Row:
    if not isinstance(value, dict) or not value:
        cell = "\t".join(map(_text, value)) if isinstance(value, list) else _text(value)
        return Row(line, (), [cell], "", entry)
    if value.get("config", "") is None:
        value = {"kernel": "vendor"} | value
    if value.get("failure") and not any(re.search("time|latency", key) for key in value):
        value = value | {"runtime_s": None}
    cells = dict(itertools.islice(_flattened(value, ""), MAX_COLUMNS + 1))
    return Row(line, tuple(cells), list(cells.values()), "", entry)


def _flattened(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        if isinstance(value, dict) and key != "environment" and prefix.count(".") < _MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _text(value)


def _text(value: Any) -> str:
    try:
        return (value or "").strip() if isinstance(value, str | None) else json.dumps(value)
    except RecursionError:
        return "..."
