"""Configs as columns, so that rules and the model handle hundreds at once."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmwise.types.config import RASTERS, SPLIT_K_KINDS, Config

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Numbers = NDArray[Any]


class Tiling(NamedTuple):
    """The columns that every config has, as the model reads them."""

    kernel: Floats
    tile_m: Floats
    tile_n: Floats
    tile_k: Floats
    stages: Floats
    warps: Floats
    split_k: Floats
    swap_operands: Floats
    swizzle: Floats


class Geometry(NamedTuple):
    """The further columns of a backend that spells out what Triton's compiler decides.

    0 stands for a field that a config lacks, and a name's number is its place counted from 1.
    """

    warp_m: Numbers
    warp_n: Numbers
    warp_k: Numbers
    instr_m: Numbers
    instr_n: Numbers
    instr_k: Numbers
    cluster_m: Numbers
    cluster_n: Numbers
    raster: Numbers
    split_k_kind: Numbers


COLUMNS = Tiling._fields
GEOMETRY = Geometry._fields
_FIELDS = COLUMNS + GEOMETRY
_RASTERS, _SPLIT_K_KINDS = (None, *RASTERS), (None, *SPLIT_K_KINDS)
ALONG_M, ALONG_N = range(1, len(_RASTERS))
UNSPLIT, IN_PLACE, OUT_OF_PLACE, STREAM_K, SEGMENT_K, IN_CLUSTER = range(1, len(_SPLIT_K_KINDS))
NO_KNOB = -(2**31)
"""Stands for a knob that a config lacks. It is just outside the values that a knob can have."""


# The same few thousand keep coming back.
@functools.lru_cache(maxsize=16384)
def config_of(kernels: tuple[str, ...], knobs: tuple[str, ...], numbers: tuple[int, ...]) -> Config:
    first_knob = len(numbers) - len(knobs)
    fields: dict[str, Any] = dict(zip(_FIELDS, numbers[:first_knob], strict=False))
    fields["kernel"], fields["swap_operands"] = kernels[numbers[0]], bool(fields["swap_operands"])
    if first_knob > len(COLUMNS):
        if 0 in numbers[len(COLUMNS) : first_knob]:
            fields |= {name: None for name in GEOMETRY if not fields[name]}
        fields["raster"] = _RASTERS[numbers[first_knob - 2]]
        fields["split_k_kind"] = _SPLIT_K_KINDS[numbers[first_knob - 1]]
    if knobs:
        pairs = zip(knobs, numbers[first_knob:], strict=True)
        fields["knobs"] = tuple(sorted(pair for pair in pairs if pair[1] != NO_KNOB))
    return Config.unchecked(fields)


class _Column:
    """A view of the row that has the attribute's name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._row = COLUMNS.index(name)

    def __get__(self, table: "ConfigTable", owner: type) -> Ints:
        column: Ints = table.values[self._row]
        return column


@dataclass(frozen=True, eq=False)
class ConfigTable:
    kernels: tuple[str, ...]
    """The backend's kernel names, which the `kernel` column indexes; -1 is an unknown name."""
    values: Ints
    """A column for each config. The rows are COLUMNS, GEOMETRY if they have one, and `knobs`."""
    knobs: tuple[str, ...] = ()

    tile_m, tile_n, tile_k = _Column(), _Column(), _Column()
    stages, warps, split_k, swizzle = _Column(), _Column(), _Column(), _Column()

    @classmethod
    def of(cls, kernels: tuple[str, ...], configs: Sequence[Config]) -> "ConfigTable":
        knobs = tuple(sorted({name for config in configs for name, _ in config.knobs}))
        has_geometry = any(config.warp_m for config in configs)
        rows = [
            (
                kernels.index(c.kernel) if c.kernel in kernels else -1,
                c.tile_m, c.tile_n, c.tile_k, c.stages, c.warps,
                c.split_k, c.swap_operands, c.swizzle,
                *(_geometry_values(c) if has_geometry else ()),
                *(_knob_values(c, knobs) if knobs else ()),
            )
            for c in configs
        ]  # fmt: skip
        width = len(COLUMNS) + has_geometry * len(GEOMETRY) + len(knobs)
        values = np.array(rows, dtype=np.int64).reshape(-1, width)
        return cls(kernels, values.T.copy(), knobs)

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, index: int) -> Config:
        return self.config_of(self.values[:, index].tolist())

    def __iter__(self) -> Iterator[Config]:
        return map(self.config_of, self.values.T.tolist())

    def config_of(self, column: Sequence[int]) -> Config:
        return config_of(self.kernels, self.knobs, tuple(column))

    def take(self, selection: Ints | Bools) -> "ConfigTable":
        return ConfigTable(
            self.kernels, np.ascontiguousarray(self.values[:, selection]), self.knobs
        )

    def with_stages(self, stages: Ints) -> "ConfigTable":
        """Each config once with each of these, in a run."""
        table = ConfigTable(self.kernels, np.repeat(self.values, len(stages), axis=1), self.knobs)
        table.stages[:] = np.tile(stages, len(self))
        return table

    def is_kernel(self, name: str) -> Bools:
        matches: Bools = self.values[0] == (*self.kernels, name).index(name)
        return matches

    @property
    def has_geometry(self) -> bool:
        return len(self.values) > len(COLUMNS) + len(self.knobs)

    @property
    def geometry(self) -> Geometry:
        """All 0 for configs that have none."""
        if not self.has_geometry:
            return Geometry(*np.zeros((len(GEOMETRY), len(self)), dtype=np.int64))
        return Geometry(*self.values[len(COLUMNS) : len(COLUMNS) + len(GEOMETRY)])

    @property
    def knob_columns(self) -> dict[str, Ints]:
        return dict(zip(self.knobs, self.values[len(self.values) - len(self.knobs) :], strict=True))

    @property
    def swap_operands(self) -> Bools:
        swaps: Bools = self.values[COLUMNS.index("swap_operands")] > 0
        return swaps


def most_stages(allowed: Bools, stages: Ints) -> Ints:
    """For each row of `with_stages`, the most that any allowed row of its run has."""
    most: Ints = (allowed.reshape(-1, len(stages)) * stages).max(axis=1)
    return np.repeat(most, len(stages))


def chosen(index: Floats, choices: Sequence[float], otherwise: Any) -> Any:
    """As indexing, which cannot be fused."""
    for place, choice in enumerate(choices):
        otherwise = np.where(index == place, choice, otherwise)
    return otherwise


def remainder(total: Numbers, part: Numbers | float) -> Floats:
    """As `%`, which cannot be fused."""
    left: Floats = total - np.floor(total / part) * part
    return left


def _geometry_values(config: Config) -> list[int]:
    *sizes, raster, kind = (getattr(config, name) for name in GEOMETRY)
    return [*(size or 0 for size in sizes), _RASTERS.index(raster), _SPLIT_K_KINDS.index(kind)]


def _knob_values(config: Config, names: Sequence[str]) -> list[int]:
    own = dict(config.knobs)
    return [own.get(name, NO_KNOB) for name in names]
