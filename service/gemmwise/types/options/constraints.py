"""Limits on configs that can be sent and stored, where callbacks cannot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gemmwise.types import checks
from gemmwise.types.config import MAX_VALUE, RASTERS, SPLIT_K_KINDS, Config, field_spelled
from gemmwise.types.errors import InputError
from gemmwise.types.options.formula import read_formula
from gemmwise.types.options.spelling import member, named, normalised, read_each

MAX_ALLOWED = 64
CONFIG_FIELDS = tuple(name for name in checks.defaults_of(Config) if name != "knobs")
NAMED_FIELDS = ("kernel", "swap_operands", "raster", "split_k_kind")
"""Their values have no order, so they take no bounds."""
CAPS = ("max_shared_memory_bytes", "max_concurrent_ctas")
CONSTRAINTS = (*CONFIG_FIELDS, "shared_memory", *CAPS)


class Bounds(NamedTuple):
    min: int = 1
    max: int = MAX_VALUE


Allowed = frozenset[int | str]
Constraint = Bounds | Allowed | int | str
"""For a config's field, one of the first two. A cap is a number, and a formula is text."""


def read_constraints(given: object) -> tuple[tuple[str, Constraint], ...]:
    if not isinstance(given, Mapping):
        raise InputError(
            "constraints", f"got {checks.shown(given)}; map fields to bounds or to lists of values"
        )
    return read_each("constraints", given, CONSTRAINTS, _constrained, _constraint)


def json_form(constraint: Constraint) -> Any:
    if isinstance(constraint, Bounds):
        ends = constraint._asdict().items()
        return {end: value for end, value in ends if value != Bounds._field_defaults[end]}
    return sorted(constraint) if isinstance(constraint, frozenset) else constraint


def _constrained(field: str, name: object, names: Sequence[str]) -> str:
    spelled = field_spelled(name) if isinstance(name, str) else None
    return named(field, spelled or name, names)


def _constraint(name: str, raw: object) -> Constraint:
    field = f"constraints.{name}"
    if name == "shared_memory":
        return read_formula(raw)
    if name in CAPS:
        return checks.whole_number(field, raw)
    if isinstance(raw, Mapping) and name not in NAMED_FIELDS:
        return _bounds(field, raw)
    values = raw if isinstance(raw, list | tuple | set | frozenset | range) else [raw]
    if not 1 <= len(values) <= MAX_ALLOWED:
        raise InputError(field, f"has {len(values):,} values; give 1 to {MAX_ALLOWED}")
    return frozenset(_value(name, field, value) for value in values)


def _bounds(field: str, raw: Mapping[Any, Any]) -> Bounds:
    def read_end(end: str, value: object) -> int:
        return checks.whole_number(f"{field}.{end}", value, 0)

    low, high = Bounds(**dict(read_each(field, raw, Bounds._fields, named, read_end)))
    low, high = max(low, 1), min(high, MAX_VALUE)
    if low > high:
        raise InputError(field, f"allows nothing: no value is from {low} to {high}; widen it")
    return Bounds(low, high)


def _value(name: str, field: str, value: object) -> int | str:
    if name == "kernel":
        if isinstance(value, str) and value.isidentifier() and value.isascii() and len(value) <= 64:
            return normalised(value)
        raise InputError(field, f"got {checks.shown(value)}; give the names of kernels")
    if name == "swap_operands":
        return checks.flag(field, value)
    if name in NAMED_FIELDS:
        return member(field, value, RASTERS if name == "raster" else SPLIT_K_KINDS)
    return checks.whole_number(field, value, high=MAX_VALUE)
