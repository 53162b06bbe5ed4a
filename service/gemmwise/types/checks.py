"""Checks shared by the vocabulary's dataclasses."""

import dataclasses
import difflib
import functools
import json
import numbers
import re
import reprlib
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from gemmwise.types.errors import InputError

MAX_SIZE = 2**31 - 1
MAX_ID = 2**53
SHORT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock, which Python 3.12 dropped: it costs more than most of our values."""

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


def shown(value: object) -> str:
    """A user's value, short and printable enough for an error message."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number of more than 38 digits"
    return reprlib.repr(value)


def file_name(name: str) -> str:
    """A file's name need not be valid UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def whole_number(field: str, value: object, low: int = 1, high: int = MAX_SIZE) -> int:
    if type(value) is int and low <= value <= high:
        return value
    # Spreadsheets and JavaScript write 4096 as 4096.0.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_whole and low <= (number := int(value)) <= high:  # type: ignore[call-overload]
        return int(number)
    raise InputError(field, f"got {shown(value)}; give a whole number from {low} to {high}")


def flag(field: str, value: object) -> bool:
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise InputError(field, f"got {shown(value)}; give true or false")


def one_of(field: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and (name := value.strip().lower()) in choices:
        return name
    raise InputError(field, f"got {shown(value)}; give one of {', '.join(choices)}")


def printable(field: str, value: object, limit: int = 255) -> str:
    if isinstance(value, str) and 0 < len(value) <= limit and value.isprintable():
        return value
    raise InputError(field, f"got {shown(value)}; give 1 to {limit:,} printable characters")


def short_name(field: str, value: object) -> str:
    """In lower case."""
    if isinstance(value, str) and SHORT_NAME.fullmatch(value):
        return value.lower()
    raise InputError(
        field,
        f"got {shown(value)}; give up to 64 letters, digits, '_', '-' and '.', starting with a "
        "letter or a digit",
    )


def nearest(text: str, names: Iterable[str], count: int = 3) -> list[str]:
    return difflib.get_close_matches(text[:100], list(names), n=count, cutoff=0.0)


@functools.cache
def defaults_of(cls: type) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


def arguments_for(cls: type, data: object) -> dict[str, Any]:
    """A JSON object as constructor arguments, with null read as "use the default"."""
    noun = cls.__name__.lower()
    if not isinstance(data, Mapping):
        raise InputError(noun, f"got {shown(data)}; give an object of named fields")
    defaults = defaults_of(cls)
    for name in data:
        if name not in defaults:
            hint = nearest(str(name), defaults, 1)[0]
            raise InputError(noun, f"has no field {shown(name)}; did you mean {hint}?")
    arguments = {name: value for name, value in data.items() if value is not None}
    for name, default in defaults.items():
        if default is dataclasses.MISSING and name not in arguments:
            raise InputError(name, f"is missing; every {noun} needs it")
    return arguments


def non_defaults(instance: object) -> dict[str, Any]:
    cls: type = type(instance)
    return {
        name: value
        for name, default in defaults_of(cls).items()
        if (value := getattr(instance, name)) != default
    }


def canonical_key(fields: Mapping[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True, separators=(",", ":"))
