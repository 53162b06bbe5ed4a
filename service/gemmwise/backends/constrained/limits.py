"""The options that limit one field of a config, whatever its others are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import COLUMNS, GEOMETRY, Bools, ConfigTable, Ints
from gemmwise.backends.triton.kind import MAX_TILE
from gemmwise.types.config import RASTERS, SPLIT_K_KINDS
from gemmwise.types.options import Options
from gemmwise.types.options.constraints import CONFIG_FIELDS, Allowed, Bounds, json_form

FIELDS = (*COLUMNS, *GEOMETRY)
_ORDERS: dict[str, tuple[str, Bounds | Allowed]] = {
    "cutlass": ("swizzle", frozenset({1, 2, 4, 8})),
    "nvfuser": ("swizzle", Bounds(max=255)),
    "triton": ("raster", frozenset({"along_n"})),
}
"""The orders of tiles that each swizzler is limited to."""


class Limit(NamedTuple):
    option: str
    field: str
    allowed: Bounds | Allowed

    def admits(self, table: ConfigTable) -> Bools:
        values = column(table, self.field)
        if isinstance(self.allowed, Bounds):
            return (values >= self.allowed.min) & (values <= self.allowed.max)
        return np.isin(values, self._codes(table))

    def nearest(self, table: ConfigTable) -> Ints:
        """The allowed value that is closest to each config's own."""
        values = column(table, self.field)
        if isinstance(self.allowed, Bounds):
            return np.clip(values, *self.allowed)
        codes = self._codes(table)
        closest: Ints = codes[np.abs(np.subtract.outer(values, codes)).argmin(axis=1)]
        return closest

    @property
    def reason(self) -> str:
        form = json_form(self.allowed)
        if isinstance(self.allowed, Bounds):
            words = {"min": "at least", "max": "at most"}
            return f"{self.field} must be " + " and ".join(f"{words[e]} {form[e]}" for e in form)
        return f"{self.field} must be {' or '.join(str(value).lower() for value in form)}"

    def _codes(self, table: ConfigTable) -> Ints:
        return np.array(sorted(_code(table, self.field, value) for value in self.allowed))


def limits_of(options: Options, has_geometry: bool) -> Iterator[Limit]:
    def only(name: str, field: str, *values: int | str) -> Limit:
        return Limit(f"properties.{name}", field, frozenset(values))

    if options.get("has_col_major_raster") is False:
        # Triton walks down the columns of each band of `swizzle` rows.
        field, value = ("raster", "along_m") if has_geometry else ("swizzle", 1)
        yield only("has_col_major_raster", field, value)
    if options.get("supports_cluster_config") is False:
        yield only("supports_cluster_config", "cluster_m", 1)
        yield only("supports_cluster_config", "cluster_n", 1)
    if kind := options.get("split_k_kind"):
        yield splitting("properties.split_k_kind", kind, has_geometry)
    if order := _ORDERS.get(options.get("cta_swizzler_builtin_kind")):
        yield Limit("properties.cta_swizzler_builtin_kind", *order)
    for name, allowed in options.constraints:
        if name in CONFIG_FIELDS and isinstance(allowed, Bounds | frozenset):
            yield Limit(f"constraints.{name}", name, allowed)


def multiples_of(options: Options) -> Iterator[Limit]:
    """The sides that a tile can be moved to, under the properties that they divide."""
    for axis in "mn":
        step = options.get(name := f"cta_tile_{axis}_div_requirement")
        if step and (sides := range(step, MAX_TILE + 1, step)):
            yield Limit(f"properties.{name}", f"tile_{axis}", frozenset(sides))


def splitting(option: str, kind: str, has_geometry: bool) -> Limit:
    """To no split, or one of this kind. Without a geometry, the only other kind is `none`."""
    if has_geometry:
        return Limit(option, "split_k_kind", frozenset({"none", kind}))
    return Limit(option, "split_k", frozenset({1}))


def column(table: ConfigTable, field: str) -> Ints:
    values: Ints = table.values[FIELDS.index(field)]
    return values


def _code(table: ConfigTable, field: str, value: int | str) -> int:
    """The number that stands for a value in a column."""
    if isinstance(value, int):
        return int(value)
    if field == "kernel":
        return table.kernels.index(value)
    return 1 + (RASTERS if field == "raster" else SPLIT_K_KINDS).index(value)
