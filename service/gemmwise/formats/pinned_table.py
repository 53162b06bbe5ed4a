"""A pinned table as JSON, with a line for each problem."""

import dataclasses
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from gemmwise._fields import flag, one_of, shown, whole_number
from gemmwise._wire import field_types, to_json
from gemmwise.answers import Basis, MatmulParams, RankedConfig, Ranking, VendorTime
from gemmwise.config import Config
from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats.source import Source
from gemmwise.problem import Problem
from gemmwise.tables import PinnedTable, RefusedProblem

T = TypeVar("T")

FORMAT = "gemmwise-table"
VERSION = 1
MAX_BYTES = 128 * 2**20
_HEADING = ("gpu", "backend", "revision", "method", "cache")
_OF_A_RANKING = ("problem", "configs", "vendor", "prefer_vendor")


def read_table(path: str | os.PathLike[str]) -> PinnedTable:
    """The table that `gemmwise export table` or `write_table` wrote."""
    name = str(path)
    with Path(path).open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TooLargeError(name, f"is over {MAX_BYTES // 2**20} MiB, more than any table takes")
    try:
        document = json.loads("".join(Source(io.BytesIO(data), name, MAX_BYTES).chunks()))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(name, f"is not valid JSON ({error}); export the table again") from None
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


def _table(document: Mapping[str, Any]) -> PinnedTable:
    """Fields that it does not know are ignored, so a release can add some within a version."""
    whole_number("version", document.get("version"))
    heading: dict[str, Any] = {name: _words(document, name) for name in _HEADING}
    rankings = _each(document, "rankings", lambda fields: _ranking(fields, heading))
    table = PinnedTable(**heading, rankings=rankings)
    for ranking in rankings:
        if table.ranking(ranking.problem) is not ranking:
            raise InputError("rankings", f"has {ranking.problem} twice; remove one")
    refused = _each({"refused": [], **document}, "refused", _refused)
    return dataclasses.replace(table, refused=refused)


def _ranking(fields: Mapping[str, Any], heading: Mapping[str, Any]) -> Ranking:
    vendor = fields.get("vendor")
    return Ranking(
        problem=Problem.from_dict(fields.get("problem", {})),
        **heading,
        configs=_each(fields, "configs", _ranked),
        vendor=None if vendor is None else _within("vendor", vendor, _vendor),
        prefer_vendor=flag("prefer_vendor", fields.get("prefer_vendor", False)),
    )


def _ranked(fields: Mapping[str, Any]) -> RankedConfig:
    ends = fields.get("runtime_range_s")
    if not isinstance(ends, list) or len(ends) != 2:
        raise InputError("runtime_range_s", f"got {shown(ends)}; give two times")
    params = fields.get("matmul_params")
    return RankedConfig(
        Config.from_dict(fields.get("config", {})),
        _seconds("runtime_s", fields.get("runtime_s")),
        (_seconds("runtime_range_s", ends[0]), _seconds("runtime_range_s", ends[1])),
        _basis(fields),
        matmul_params=None if params is None else _within("matmul_params", params, _matmul_params),
    )


def _matmul_params(fields: Mapping[str, Any]) -> MatmulParams:
    def read(name: str, kind: object) -> Any:
        value = fields.get(name)
        if kind is bool:
            return flag(name, value)
        if kind is int:
            return whole_number(name, value)
        if kind != tuple[int, int, int]:
            return _words(fields, name)
        if not isinstance(value, list) or len(value) != 3:
            raise InputError(name, f"got {shown(value)}; give three numbers")
        return tuple(whole_number(name, size) for size in value)

    kinds = field_types(MatmulParams)
    return MatmulParams(**{name: read(name, kind) for name, kind in kinds.items()})


def _vendor(fields: Mapping[str, Any]) -> VendorTime:
    return VendorTime(_seconds("runtime_s", fields.get("runtime_s")), _basis(fields))


def _refused(fields: Mapping[str, Any]) -> RefusedProblem:
    return RefusedProblem(Problem.from_dict(fields.get("problem", {})), _words(fields, "reason"))


def _each(
    fields: Mapping[str, Any], name: str, read: Callable[[Mapping[str, Any]], T]
) -> tuple[T, ...]:
    if not isinstance(items := fields.get(name), list):
        raise InputError(name, f"got {shown(items)}; give a list")
    return tuple(_within(f"{name}[{index}]", item, read) for index, item in enumerate(items))


def _within(place: str, value: object, read: Callable[[Mapping[str, Any]], T]) -> T:
    if not isinstance(value, dict):
        raise InputError(place, f"got {shown(value)}; give an object of named fields")
    try:
        return read(value)
    except InputError as error:
        raise error.within(place) from None


def _words(fields: Mapping[str, Any], name: str) -> str:
    if isinstance(value := fields.get(name), str) and value and value.isprintable():
        return value
    raise InputError(name, f"got {shown(value)}; give a line of text")


def _basis(fields: Mapping[str, Any]) -> Any:
    return one_of("basis", fields.get("basis"), get_args(Basis))


def _seconds(name: str, value: object) -> float:
    if isinstance(value, int | float) and 0 < value <= sys.float_info.max:
        return float(value)
    raise InputError(name, f"got {shown(value)}; give a time in seconds")
