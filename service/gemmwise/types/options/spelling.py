"""The members of an enum, as people and nvMatmulHeuristics write them."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from gemmwise.types.checks import nearest, shown
from gemmwise.types.errors import InputError

T = TypeVar("T")
_MOST_LISTED = 6


def normalised(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def as_number(value: object) -> int | None:
    """JSON's keys and a command's words are text, even when they are numbers."""
    if isinstance(value, str) and value.isascii() and value.strip().isdecimal() and len(value) < 20:
        return int(value)
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_whole or (isinstance(value, float) and value.is_integer()):
        return int(value)  # type: ignore[call-overload, no-any-return]
    return None


def member(field: str, value: object, names: Sequence[str]) -> str:
    """By its name in any case, or by its number, which is its place among `names`."""
    if (number := as_number(value)) is not None and 0 <= number < len(names):
        return names[number]
    return named(field, value, names)


def named(field: str, value: object, names: Sequence[str]) -> str:
    text = normalised(value) if isinstance(value, str) else ""
    if text in names:
        return text
    if text and len(names) > _MOST_LISTED:
        closest = ", ".join(nearest(text, names))
        raise InputError(field, f"{shown(value)} is unknown; the nearest names are {closest}")
    raise InputError(field, f"got {shown(value)}; give one of {', '.join(names)}")


def read_each(
    field: str,
    given: Mapping[Any, Any],
    names: Sequence[str],
    read_name: Callable[[str, object, Sequence[str]], str],
    read_value: Callable[[str, object], T],
) -> tuple[tuple[str, T], ...]:
    """In the order of `names`. A null is left out, as if it were not given."""
    found: dict[str, T] = {}
    keys: dict[str, object] = {}
    for key, raw in given.items():
        name = read_name(field, key, names)
        if raw is not None:
            value = read_value(name, raw)
            first = keys.setdefault(name, key)
            if found.setdefault(name, value) != value:
                both = f"{shown(first)} and {shown(key)}"
                raise InputError(f"{field}.{name}", f"has two values, as {both}; give one")
    return tuple((name, found[name]) for name in names if name in found)
