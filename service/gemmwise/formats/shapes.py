"""GEMMs as people keep them: discovery sets, JSON, CSV, a shape on each line, or a model."""

import functools
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from gemmwise._fields import defaults_of, shown, whole_number
from gemmwise.config import Config
from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats import _text, hugging_face
from gemmwise.formats._table import Table, find_table, plain_name
from gemmwise.formats.typed import problem_fields, read_extent, read_size, split_shape
from gemmwise.problem import Problem
from gemmwise.shapes import MAX_BYTES, MAX_ENTRIES, MAX_ROWS, ShapeEntry, ShapeList

Work = tuple[Problem, Config | None]

_UNNAMED = "shapes"
"""What errors call content that came from no file."""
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


def read_work(path: str | os.PathLike[str], defaults: Mapping[str, Any]) -> list[Work]:
    """The file's distinct problems in order, each with its config, or None if it names none.

    `defaults` supplies the problem fields that the file lacks.
    """
    name = str(path)
    document = _parsed(Path(path).read_bytes(), name, _text.MAX_TEXT_BYTES)
    if hugging_face.is_config(document):
        raise InputError(name, "describes a model; `gemmwise workload` lists its shapes")
    work = ((row.problem, row.config) for row in _rows(document, name, defaults))
    return list(dict.fromkeys(work))


def read_shapes(
    content: str | bytes,
    *,
    precision: str = "TST",
    layout: str = "TN",
    tokens: Iterable[int] | None = None,
    tensor_parallel: int = 1,
) -> ShapeList:
    """The GEMMs in a typed shape, a list of shapes or a Hugging Face `config.json`.

    `precision` and `layout` apply where it gives none. The other two apply only to a model.
    """
    data = as_bytes(content)
    defaults = {"precision": precision, "layout": layout}
    Problem(1, 1, 1, precision=precision, layout=layout)  # Or a line would be blamed for them.
    document = _parsed(data, _UNNAMED, MAX_BYTES)
    if hugging_face.is_config(document):
        return hugging_face.read_model(document, defaults, tokens, tensor_parallel)
    return ShapeList("list", _merged(_rows(document, _UNNAMED, defaults)), ())


def in_file(error: InputError, name: str) -> InputError:
    """An error of `read_shapes`, naming the file that it read."""
    if error.field.startswith(_UNNAMED):
        return type(error)(name + error.field.removeprefix(_UNNAMED), error.reason)
    return type(error)(name, str(error))


def as_bytes(content: object) -> bytes:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if not isinstance(data, bytes):
        raise InputError(_UNNAMED, f"got {shown(content)}; give the text or the bytes of a file")
    if len(data) > MAX_BYTES:
        raise TooLargeError(_UNNAMED, f"is over {MAX_BYTES // 2**20} MiB; split it")
    return data


def problem_column(heading: str) -> str | None:
    name = plain_name(heading)
    name = _COLUMN_ALIASES.get(name, name)
    return name if name in defaults_of(Problem) or name == "shape" else None


def names_sizes(columns: set[str | None], delimiter: str) -> bool:
    """Whether a line with these columns is a table's header."""
    return columns >= {"m", "n", "k"} or ("shape" in columns and delimiter != " ")


def problem_from_cells(cells: Mapping[str, str], defaults: Mapping[str, Any]) -> Problem:
    fields = problem_fields(cells)
    if (shape := fields.pop("shape", "")) and "m" not in cells:
        fields |= dict(zip("mnk", parse_shape(shape), strict=True))
    return _problem(fields, defaults)


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(place, str(error)) from None


def _problem(fields: Any, defaults: Mapping[str, Any]) -> Problem:
    if isinstance(fields, str):
        fields = parse_shape(fields)
    if isinstance(fields, list | tuple) and len(fields) == 3:
        fields = dict(zip("mnk", fields, strict=True))
    if isinstance(fields, dict):
        given = {problem_column(name) or name: value for name, value in fields.items()}
        fields = {**defaults, **{name: value for name, value in given.items() if value is not None}}
    return Problem.from_dict(fields)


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


def _merged(rows: Iterable[_Row]) -> tuple[ShapeEntry, ...]:
    repeats: Counter[tuple[str | None, Problem]] = Counter()
    for count, row in enumerate(rows, start=1):
        # A discovery set has its problem once for each config, which says nothing of its use.
        if not (row.config and (row.name, row.problem) in repeats):
            repeats[row.name, row.problem] += row.repeat
        if count > MAX_ROWS or len(repeats) > MAX_ENTRIES:
            raise TooLargeError(
                _UNNAMED, f"has over {MAX_ROWS:,} rows or {MAX_ENTRIES:,} distinct ones; split it"
            )
    return tuple(
        ShapeEntry(name=name, problem=problem, repeat=_repeat(repeat))
        for (name, problem), repeat in repeats.items()
    )


def _parsed(data: bytes, name: str, max_bytes: int) -> Any:
    """JSON's list or object, or else the text."""
    content, cut_short = _text.decode(data, name, max_bytes)
    if cut_short:
        raise InputError(name, "is a gzip file that was cut short; copy it again")
    if not re.match(r'\s*(\{|\[\s*[\[\]{"])', content):
        return content
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        try:
            return [json.loads(line) for line in content.split("\n") if line.strip()]
        except (ValueError, RecursionError):
            raise InputError(name, f"is not valid JSON: {error}") from None


def _rows(document: Any, name: str, defaults: Mapping[str, Any]) -> Iterator[_Row]:
    if not isinstance(document, str):
        rows = _from_json(document, name, defaults)
    elif table := find_table(document, name, problem_column, names_sizes):
        rows = _from_csv(table, defaults)
    else:
        rows = _from_lines(document, name, defaults)
    if (first := next(rows, None)) is None:
        raise InputError(
            name, "holds no problems; give a shape such as 4096x4096x4096 on each line"
        )
    yield first
    yield from rows


def _from_json(document: Any, name: str, defaults: Mapping[str, Any]) -> Iterator[_Row]:
    if isinstance(document, dict):
        document = document.get("entries", document.get("problems", [document]))
    if not isinstance(document, list):
        raise InputError(name, "give a discovery set or a list of problems")
    for index, entry in enumerate(document):
        if isinstance(entry, dict) and "format" in entry:
            raise InputError(name, "holds results; give a discovery set or a list of shapes")
        with _located(f"{name}, entry {index + 1}"):
            yield _from_entry(entry, defaults)


def _from_entry(entry: Any, defaults: Mapping[str, Any]) -> _Row:
    if isinstance(entry, str):
        return _from_line(entry, defaults)
    if not isinstance(entry, dict):
        return _Row(_problem(entry, defaults))
    labels = {plain_name(key): value for key, value in entry.items()}
    if "problem" in entry:
        config = None if entry.get("config") is None else Config.from_dict(entry["config"])
        return _labelled(_problem(entry["problem"], defaults), config, labels)
    others = (*_NAME_COLUMNS, *_REPEAT_COLUMNS)
    fields = {key: value for key, value in entry.items() if plain_name(key) not in others}
    return _labelled(_problem(fields, defaults), None, labels)


def _from_csv(table: Table, defaults: Mapping[str, Any]) -> Iterator[_Row]:
    headings = list(map(plain_name, table.headings))
    for line, row in table.rows():
        with _located(f"{table.name}, line {line}"):
            table.check_width(row)
            cells = {c: cell for c, cell in zip(table.columns, row, strict=False) if c}
            labels = dict(zip(headings, map(str.strip, row), strict=False))
            yield _labelled(problem_from_cells(cells, defaults), None, labels)


def _from_lines(content: str, name: str, defaults: Mapping[str, Any]) -> Iterator[_Row]:
    read = functools.cache(lambda shape: _from_line(shape, defaults))
    is_typed = name == _UNNAMED and "\n" not in content.strip()
    for number, line in enumerate(content.split("\n"), start=1):
        if shape := line.partition("#")[0].strip().rstrip(",;"):
            with nullcontext() if is_typed else _located(f"{name}, line {number}"):
                yield read(shape)


def _from_line(text: str, defaults: Mapping[str, Any]) -> _Row:
    shape, repeat = split_repeat(text)
    return _Row(_problem(shape, defaults), repeat=repeat)
