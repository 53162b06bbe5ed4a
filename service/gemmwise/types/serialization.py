"""Answers as JSON and back, so that the server, the client and `--json` cannot disagree."""

import dataclasses
import functools
import json
import types
import typing
from datetime import datetime
from typing import Any, TypeVar, cast

from gemmwise.types.checks import defaults_of
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

T = TypeVar("T")


def to_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    plain = _plain(value)
    if isinstance(plain, str):
        return plain
    return {name: to_json(item) for name, item in plain.items()}


def to_text(value: Any) -> str:
    """Compact ASCII JSON. Faster than `to_json`, since the encoder walks the containers in C."""
    return _ENCODER.encode(value)


def _plain(value: Any) -> Any:
    """The outermost level alone, as something that JSON has."""
    kind: type = type(value)
    if kind is Config:
        return _config_fields(value)
    if kind is Problem:
        return value.to_dict()
    if dataclasses.is_dataclass(kind):
        return {
            name: item
            for name, default in defaults_of(kind).items()
            if (item := getattr(value, name)) is not None or default is not None
        }
    return value.isoformat() if isinstance(value, datetime) else dict(value)


# The same few hundred configs fill most answers. Nothing may change the dicts that this holds.
_config_fields = functools.lru_cache(maxsize=4096)(Config.to_dict)
_ENCODER = json.JSONEncoder(
    check_circular=False, allow_nan=False, separators=(",", ":"), default=_plain
)


def from_json(kind: type[T], data: Any) -> T:
    """Fields that a newer server added to an answer are ignored."""
    return cast(T, _read(kind, data))


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _read(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if kind in (Problem, Config):
        return kind.from_dict(data)
    if kind is datetime:
        return datetime.fromisoformat(data)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = field_types(kind)
        return kind(**{name: _read(hints[name], data[name]) for name in hints if name in data})
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (tuple, list):
        return origin(_read(arguments[0], item) for item in data)
    return _read(arguments[0], data) if origin is types.UnionType else data
