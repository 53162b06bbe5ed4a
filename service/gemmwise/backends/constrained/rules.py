"""Which legal configs the options leave, and which option removes each of the others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import WGMMA_ROWS, Backend
from gemmwise.backends.cuda.schedule import workspace_bytes
from gemmwise.backends.occupancy import Occupancy, occupy
from gemmwise.backends.table import COLUMNS, GEOMETRY, Bools, ConfigTable, Ints
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import RASTERS, SPLIT_K_KINDS
from gemmwise.types.options import Options
from gemmwise.types.options.constraints import CONFIG_FIELDS, Allowed, Bounds, json_form
from gemmwise.types.problem import MAX_TILE, Problem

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
        yield only("supports_cluster_config", "split_k_kind", *{*SPLIT_K_KINDS} - {"in_cluster"})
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


class Fault(NamedTuple):
    option: str
    reason: str
    broken: Bools
    cure: str | None = None
    """A field of which less may mend it."""


class Rules(NamedTuple):
    backend: Backend
    options: Options
    limits: Sequence[Limit]
    problem: Problem
    gpu: Gpu

    def sift(self, table: ConfigTable) -> tuple[Bools, list[Fault]]:
        """Which configs are left, and the faults in order. Each config is in one at most."""
        left, faults = np.ones(len(table), dtype=np.bool_), []
        # Later rules cost more, and may call the user's code, so they see only what is left.
        for rules in (self._of_fields, self._of_resources, self._of_callback):
            (rows,) = left.nonzero()
            for fault in rules(table.take(rows)) if len(rows) else ():
                broken = np.zeros_like(left)
                broken[rows] = fault.broken & left[rows]
                if broken.any():
                    left &= ~broken
                    faults.append(fault._replace(broken=broken))
        return left, faults

    def occupancy(self, table: ConfigTable) -> Occupancy:
        return occupy(self.options, self.backend.built_in, self.problem, self.gpu, table)

    def _of_fields(self, table: ConfigTable) -> Iterator[Fault]:
        get = self.options.get
        for limit in self.limits:
            yield Fault(limit.option, limit.reason, ~limit.admits(table))
        for axis in "mn":
            if step := get(name := f"cta_tile_{axis}_div_requirement"):
                broken = column(table, f"tile_{axis}") % step > 0
                yield Fault(
                    f"properties.{name}", f"tile_{axis} must be a multiple of {step}", broken
                )
        if get("has_slice_k") is False:
            broken = column(table, "warp_k") < table.tile_k
            yield Fault("properties.has_slice_k", "warp_k must equal tile_k", broken)
        if get("requires_warp_config") is False:
            reason = "the warps must divide m and n alone, into tiles as square as can be"
            yield Fault("properties.requires_warp_config", reason, _has_chosen_warp_tile(table))
        if get("supports_odd_cluster_n") is False:
            across, down = column(table, "cluster_n"), column(table, "cluster_m")
            broken = (across % 2 == 1) & (across * down > 1)
            yield Fault("properties.supports_odd_cluster_n", "a cluster needs an even n", broken)

    def _of_resources(self, table: ConfigTable) -> Iterator[Fault]:
        footprint, smem_steps = self.occupancy(table)
        if (room := self.options.get("workspace_size")) is not None:
            reason = f"the split must need at most {room:,} bytes of workspace"
            needs = workspace_bytes(self.problem, table, footprint)
            yield Fault("properties.workspace_size", reason, needs > room, "split_k")
        most = self.gpu.smem_per_block_kib * 1024
        for option, smem in smem_steps:
            reason = f"a CTA must fit in {self.gpu.name}'s {most:,} bytes of shared memory"
            yield Fault(option, reason, smem > most, "stages")
        for name, cap in self.options.constraints:
            if name == "max_shared_memory_bytes" and isinstance(cap, int):
                reason = f"a CTA must take at most {cap:,} bytes of shared memory"
                yield Fault(f"constraints.{name}", reason, footprint.smem_bytes > cap, "stages")
        if self.options.callbacks and self.options.callbacks.concurrent_ctas:
            yield Fault(
                "callbacks.concurrent_ctas", "it must not return 0", footprint.ctas_per_sm < 1
            )

    def _of_callback(self, table: ConfigTable) -> Iterator[Fault]:
        if self.options.callbacks and (is_valid := self.options.callbacks.is_valid):
            broken = np.array([not is_valid(config, self.problem) for config in table])
            yield Fault("callbacks.is_valid", "it must return true", broken)


def _has_chosen_warp_tile(table: ConfigTable) -> Bools:
    """Whether it is other than the one that a compiler would derive from the number of warps."""
    g = table.geometry
    is_tall = (g.warp_m > 2 * g.warp_n) & (g.warp_n < table.tile_n)
    is_flat = (g.warp_n > 2 * g.warp_m) & (g.warp_m < table.tile_m)
    is_free = g.instr_m < WGMMA_ROWS
    chosen: Bools = is_free & (is_tall | is_flat | (g.warp_k < table.tile_k))
    return chosen
