"""Lists of GEMMs that people write: JSON, CSV, or a shape on each line."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from gemmwise._fields import defaults_of, whole_number
from gemmwise.config import Config
from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats._listing import UNNAMED, Listing, MissingFactError, Options
from gemmwise.formats._table import Table, find_table, plain_name
from gemmwise.formats.typed import problem_fields, read_extent, read_size, split_shape
from gemmwise.problem import Problem
from gemmwise.shapes import ShapeFormat, ShapeList

_COLUMN_ALIASES = {"dtype": "precision", "data_type": "precision", "batch_size": "batch"}
# Where a table has several of these, the earliest counts.
_NAME_COLUMNS = ("name", "layer_name", "layer")
_REPEAT_COLUMNS = ("repeat", "repeats", "count")


class _Row(NamedTuple):
    problem: Problem
    config: Config | None = None
    name: str | None = None
    repeat: int = 1


def parse_shape(text: str) -> tuple[int, int, int]:
    """Read m, n and k from `4096x4096x4096`, `4,096 4096 4k`, `k=64 m=8 n=16` and the like."""
    m, n, k = (
        whole_number(name, read_extent(name, part))
        for name, part in zip("mnk", split_shape(text), strict=True)
    )
    return m, n, k


def split_repeat(text: str) -> tuple[str, int]:
    """What comes before the `:32` of `16x4096x4096:32`, and that count."""
    found = re.fullmatch(r"(.+):\s*([0-9][0-9,_]{0,15})", text)
    return (found[1], _repeat(found[2])) if found else (text, 1)


def problem_column(heading: str) -> str | None:
    name = plain_name(heading)
    name = _COLUMN_ALIASES.get(name, name)
    return name if name in defaults_of(Problem) or name == "shape" else None


def names_sizes(columns: set[str | None], delimiter: str) -> bool:
    """Whether a line with these columns is a table's header."""
    return columns >= {"m", "n", "k"} or ("shape" in columns and delimiter != " ")


def problem_from_cells(cells: Mapping[str, str], defaults: Mapping[str, Any]) -> Problem:
    return Problem.from_dict({**defaults, **_fields_of_cells(cells)})


def parse_document(content: str, name: str) -> Any:
    """JSON's list or object, or else the text."""
    if not re.match(r'\s*(\{|\[\s*[\[\]{"])', content):
        return content
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        try:
            return [json.loads(line) for line in content.split("\n") if line.strip()]
        except (ValueError, RecursionError):
            raise InputError(name, f"is not valid JSON: {error}") from None


def read_list(document: Any, listing: Listing, max_rows: int) -> ShapeList:
    """`document` is what `parse_document` gives."""
    form: ShapeFormat
    if not isinstance(document, str):
        form, rows = "json", _from_json(document, listing.name, listing.options)
    elif table := find_table(document, listing.name, problem_column, names_sizes):
        form, rows = "csv", _from_csv(table, listing)
    else:
        form, rows = "text", _from_lines(document, listing.name, listing.options)
    for count, row in enumerate(rows, start=1):
        if count > max_rows:
            raise TooLargeError(listing.name, f"has over {max_rows:,} rows; split it")
        # A discovery set has its problem once for each config, which says nothing of its use.
        listing.add(row.problem, row.name, None if row.config else row.repeat, row.config)
    return listing.finish(
        form, "holds no problems; give a shape such as 4096x4096x4096 on each line"
    )


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except MissingFactError:
        raise
    except InputError as error:
        raise InputError(place, str(error)) from None


def _fields_of_cells(cells: Mapping[str, str]) -> dict[str, Any]:
    fields = problem_fields(cells)
    if (shape := fields.pop("shape", "")) and "m" not in cells:
        fields |= dict(zip("mnk", parse_shape(shape), strict=True))
    # tritonbench gives the bias as its length.
    if "bias" in fields and fields["bias"] == fields.get("n"):
        fields["bias"] = True
    return fields


def _problem(fields: Any, options: Options) -> Problem:
    if isinstance(fields, str):
        fields = parse_shape(fields)
    if isinstance(fields, list | tuple) and len(fields) == 3:
        fields = dict(zip("mnk", fields, strict=True))
    if not isinstance(fields, dict):
        return Problem.from_dict(fields)
    given = {problem_column(key) or key: each for key, each in fields.items() if each is not None}
    for fact in ("precision", "layout"):
        if fact not in given and given.keys() >= {"m", "n", "k"}:
            given[fact] = options.fact(fact)
    return Problem.from_dict(given)


def _repeat(value: object) -> int:
    return whole_number("repeat", read_size("repeat", value) if isinstance(value, str) else value)


def _labelled(problem: Problem, config: Config | None, fields: Mapping[str, Any]) -> _Row:
    """`fields` are by their plain names."""
    name, repeat = (
        next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)
        for keys in (_NAME_COLUMNS, _REPEAT_COLUMNS)
    )
    name = str(name) if isinstance(name, str | int) else None
    return _Row(problem, config, name, 1 if repeat is None else _repeat(repeat))


def _from_json(document: Any, name: str, options: Options) -> Iterator[_Row]:
    if isinstance(document, dict):
        document = document.get("entries", document.get("problems", [document]))
    if not isinstance(document, list):
        raise InputError(name, "give a discovery set or a list of problems")
    for index, entry in enumerate(document):
        if isinstance(entry, dict) and "format" in entry:
            raise InputError(name, "holds results; give a discovery set or a list of shapes")
        with _located(f"{name}, entry {index + 1}"):
            yield _from_entry(entry, options)


def _from_entry(entry: Any, options: Options) -> _Row:
    if isinstance(entry, str):
        return _from_line(entry, options)
    if not isinstance(entry, dict):
        return _Row(_problem(entry, options))
    labels = {plain_name(key): value for key, value in entry.items()}
    if "problem" in entry:
        config = None if entry.get("config") is None else Config.from_dict(entry["config"])
        return _labelled(_problem(entry["problem"], options), config, labels)
    others = (*_NAME_COLUMNS, *_REPEAT_COLUMNS)
    fields = {key: value for key, value in entry.items() if plain_name(key) not in others}
    return _labelled(_problem(fields, options), None, labels)


def _from_csv(table: Table, listing: Listing) -> Iterator[_Row]:
    headings = list(map(plain_name, table.headings))
    for line, row in table.rows():
        try:
            table.check_width(row)
            cells = {c: cell for c, cell in zip(table.columns, row, strict=False) if c}
            labels = dict(zip(headings, map(str.strip, row), strict=False))
            yield _labelled(_problem(_fields_of_cells(cells), listing.options), None, labels)
        except MissingFactError:
            raise
        except InputError as error:
            if not listing.options.importing:
                raise InputError(f"{table.name}, line {line}", str(error)) from None
            listing.skip(line, str(error))


def _from_lines(content: str, name: str, options: Options) -> Iterator[_Row]:
    read = functools.cache(lambda shape: _from_line(shape, options))
    is_typed = name == UNNAMED and "\n" not in content.strip()
    for number, line in enumerate(content.split("\n"), start=1):
        if shape := line.partition("#")[0].strip().rstrip(",;"):
            with nullcontext() if is_typed else _located(f"{name}, line {number}"):
                yield read(shape)


def _from_line(text: str, options: Options) -> _Row:
    shape, repeat = split_repeat(text)
    return _Row(_problem(shape, options), repeat=repeat)
