"""A pinned table as JSON, with a line for each problem."""

import dataclasses
import json
import os
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from gemmwise.formats.source import Source
from gemmwise.types.checks import defaults_of, flag, shown, whole_number
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.pinned_tables import PinnedTable
from gemmwise.types.problem import Problem
from gemmwise.types.serialization import field_types, to_json

FORMAT = "gemmwise-table"
VERSION = 1
MAX_BYTES = 128 * 2**20
_HEADING = ("gpu", "backend", "revision", "method", "cache")
_OF_A_RANKING = ("problem", "configs", "vendor", "prefer_vendor")


def read_table(path: str | os.PathLike[str]) -> PinnedTable:
    """The table that `gemmwise export table` or `write_table` wrote."""
    name = str(path)
    with Path(path).open("rb") as file:
        document = Source(file, name).json(MAX_BYTES)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(name, "is no pinned table; write one with `gemmwise export table`")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            name,
            f"is a table of version {shown(version)}, and this release reads up to {VERSION}; "
            "upgrade Gemmwise, or export the table with this release",
        )
    try:
        return _table(document)
    except InputError as error:
        raise InputError(name, str(error)) from None


def write_table(table: PinnedTable, path: str | os.PathLike[str]) -> None:
    """Equal tables give equal bytes."""
    Path(path).write_bytes(table_text(table).encode())


def table_text(table: PinnedTable) -> str:
    heading = {"format": FORMAT, "version": VERSION} | {n: getattr(table, n) for n in _HEADING}
    rankings = ({name: getattr(each, name) for name in _OF_A_RANKING} for each in table.rankings)
    members = [f'"{name}": {json.dumps(value)}' for name, value in heading.items()]
    members += [f'"rankings": {_lines(rankings)}', f'"refused": {_lines(table.refused)}']
    return "{\n" + ",\n".join(members) + "\n}\n"


def _lines(items: Iterable[object]) -> str:
    return "[" + ",".join(f"\n{json.dumps(to_json(item))}" for item in items) + "\n]"


def _table(document: dict[str, Any]) -> PinnedTable:
    whole_number("version", document.get("version"))
    heading = {name: _checked(str, document.get(name), name) for name in _HEADING}
    if isinstance(listed := document.get("rankings"), list):
        document["rankings"] = [each | heading if type(each) is dict else each for each in listed]
    table: PinnedTable = _checked(PinnedTable, document, "")
    for ranking in table.rankings:
        if table.ranking(ranking.problem) is not ranking:
            raise InputError("rankings", f"has {ranking.problem} twice; remove one")
    return table


def _checked(kind: Any, value: Any, place: str) -> Any:
    """The value as its annotation. Unknown fields are ignored, so a release can add some."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _checked(parts[0], value, place)
    if kind in (Problem, Config):
        try:
            return kind.from_dict(value)
        except InputError as error:
            raise error.within(place.rpartition(".")[0]) from None
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return kind(**{
            name: _checked(field_types(kind)[name], value.get(name), f"{place}.{name}".lstrip("."))
            for name, default in defaults_of(kind).items()
            if name in value or default is dataclasses.MISSING
        })  # fmt: skip
    if origin is tuple and isinstance(value, list) and (... in parts or len(value) == len(parts)):
        return tuple(_checked(parts[0], each, f"{place}[{at}]") for at, each in enumerate(value))
    if kind in (bool, int):
        return (flag if kind is bool else whole_number)(place, value)
    if kind is float and isinstance(value, int | float) and 0 < value <= sys.float_info.max:
        return float(value)
    is_text = kind is str or (origin is Literal and value in parts)
    if is_text and isinstance(value, str) and value and value.isprintable():
        return value
    raise InputError(place, f"got {shown(value)}, which does not belong there; export it again")
