"""Configs as columns, so that rules and the model handle hundreds at once."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gemmwise.config import Config

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

COLUMNS = (
    "kernel", "tile_m", "tile_n", "tile_k", "stages", "warps",
    "split_k", "swap_operands", "swizzle",
)  # fmt: skip

# Checking a config costs more than pricing it, and the same few thousand keep coming back.
_config = functools.lru_cache(maxsize=16384)(Config)


@dataclass(frozen=True, eq=False)
class ConfigTable:
    kernels: tuple[str, ...]
    """The backend's kernel names, which the `kernel` column indexes; -1 is an unknown name."""
    values: Ints
    """One row for each of COLUMNS, one column for each config."""

    @classmethod
    def of(cls, kernels: tuple[str, ...], configs: Sequence[Config]) -> "ConfigTable":
        rows = [
            (
                kernels.index(c.kernel) if c.kernel in kernels else -1,
                c.tile_m, c.tile_n, c.tile_k, c.stages, c.warps,
                c.split_k, c.swap_operands, c.swizzle,
            )
            for c in configs
        ]  # fmt: skip
        return cls(kernels, np.array(rows, dtype=np.int64).reshape(-1, len(COLUMNS)).T.copy())

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, index: int) -> Config:
        kernel, *numbers = self.values[:, index].tolist()
        return _config(self.kernels[kernel], *numbers)

    def __iter__(self) -> Iterator[Config]:
        return (self[index] for index in range(len(self)))

    def take(self, selection: Ints | Bools) -> "ConfigTable":
        return ConfigTable(self.kernels, np.ascontiguousarray(self.values[:, selection]))

    def is_kernel(self, name: str) -> Bools:
        matches: Bools = self.values[0] == self.kernels.index(name)
        return matches

    def _column(self, name: str) -> Ints:
        column: Ints = self.values[COLUMNS.index(name)]
        return column

    @property
    def tile_m(self) -> Ints:
        return self._column("tile_m")

    @property
    def tile_n(self) -> Ints:
        return self._column("tile_n")

    @property
    def tile_k(self) -> Ints:
        return self._column("tile_k")

    @property
    def stages(self) -> Ints:
        return self._column("stages")

    @property
    def warps(self) -> Ints:
        return self._column("warps")

    @property
    def split_k(self) -> Ints:
        return self._column("split_k")

    @property
    def swap_operands(self) -> Bools:
        return self._column("swap_operands").astype(np.bool_)

    @property
    def swizzle(self) -> Ints:
        return self._column("swizzle")
