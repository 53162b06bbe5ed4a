"""Timings as JSON objects: one on each line, or in a list as the API sends and takes them."""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gemmwise.errors import InputError
from gemmwise.formats.shape_lists import names_sizes
from gemmwise.formats.source import Facts, Finding, Source, lacking
from gemmwise.formats.timings_rows import KNOB, RowReader, column_of, holds_timings
from gemmwise.records import Skipped

_LIST = re.compile(r'\s*(?:\[|\{(?:[^{}\[\]]|\{[^{}\[\]]*\})*?"timings"\s*:\s*\[)\s*(?=\{)')
_COMMA = re.compile(r"\s*,\s*")
_DECODER = json.JSONDecoder()
# What a row for cuBLAS or a failure may leave out.
_BLANKS = dict.fromkeys(("kernel", "tile_m", "tile_n", "tile_k", "stages", "warps"), "")
_MAX_FIELDS = 256
_SAMPLED_ROWS = 50
_LIST_WITHIN_CHARACTERS = 2**15


class _Item(NamedTuple):
    value: Any
    line: int
    end: int


def is_timings(head: str, facts: Facts) -> bool:
    if listed := _LIST.match(head[:_LIST_WITHIN_CHARACTERS]):
        rows: Iterator[Any] = (item.value for item in _listed(head, listed.end()))
    else:
        rows = map(_parsed, head.split("\n", _SAMPLED_ROWS))
    for row in itertools.islice(rows, _SAMPLED_ROWS):
        if isinstance(row, dict) and len(row) <= _MAX_FIELDS:
            headings = list(_cells(row))
            if names_sizes(set(map(column_of, headings)), ",") and holds_timings(headings, facts):
                return True
    return False


def read(source: Source, facts: Facts) -> Iterator[Finding]:
    """A fact that the first timing lacks raises InputError. Any other bad row is skipped."""
    reader_of = functools.lru_cache(maxsize=256)(lambda names: RowReader("row", names, facts))
    is_first = True
    for line, row in _rows(source):
        try:
            if not isinstance(row, dict) or len(cells := _cells(row)) > _MAX_FIELDS:
                raise InputError("row", "is not a JSON object of a timing's fields")
            reader, texts = reader_of(tuple(cells)), list(cells.values())
        except InputError as error:
            yield Skipped(line, str(error), 1)
            continue
        if is_first:
            if missing := reader.missing_facts() + ["unit"] * reader.lacks_unit(texts):
                raise lacking(*missing)
            yield from reader.notes()
            is_first = False
        try:
            yield reader.read(line, texts, _number)
        except InputError as error:
            yield Skipped(line, str(error), 1)


def _rows(source: Source) -> Iterator[tuple[int, Any]]:
    if not (listed := _LIST.match(source.head(_LIST_WITHIN_CHARACTERS))):
        lines = enumerate(source.lines(), start=1)
        yield from ((number, _parsed(line)) for number, line in lines if line.strip())
        return
    text = source.document()
    items = list(_listed(text, listed.end()))
    around = text[: listed.end()] + text[items[-1].end :] if items else ""
    if (document := _parsed(around)) is None:
        raise InputError(source.name, "is not valid JSON; give one value, or a timing on each line")
    shared = document if isinstance(document, dict) else {}
    shared = {name: value for name, value in shared.items() if column_of(name)}
    for row, line, _ in items:
        yield line, shared | row if isinstance(row, dict) else row


def _listed(text: str, start: int) -> Iterator[_Item]:
    """Those of the list that opens before `start`, up to its end or its first fault."""
    line, counted = 1, 0
    while True:
        try:
            row, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            return
        line, counted = line + text.count("\n", counted, start), start
        yield _Item(row, line, end)
        if not (comma := _COMMA.match(text, end)):
            return
        start = comma.end()


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.lstrip("\ufeff").rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return None


def _cells(row: dict[str, Any]) -> dict[str, str]:
    fields = dict(row)
    if isinstance(fields.get("problem"), str | list):
        fields["shape"] = fields.pop("problem")
    if "config" in fields and fields["config"] is None:
        fields["config"] = _BLANKS | {"kernel": "vendor"}
    for part in ("problem", "config", "kwargs"):
        if isinstance(fields.get(part), dict):
            fields |= fields.pop(part)
    if isinstance(fields.get("knobs"), dict):
        fields |= {KNOB + name: value for name, value in fields.pop("knobs").items()}
    if fields.get("failure") and not any(name.startswith("runtime") for name in fields):
        fields["runtime_s"] = None
    return {name: _text(value) for name, value in fields.items()}


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value)
    except RecursionError:
        return "..."


def _number(text: str) -> float | str:
    try:
        return float(text) if text[-1:].isdigit() else text
    except ValueError:
        return text
