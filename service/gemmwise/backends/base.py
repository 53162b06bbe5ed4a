"""What a backend tells the model: which configs are legal, and what they occupy."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gemmwise.backends.table import (
    COLUMNS,
    GEOMETRY,
    Bools,
    ConfigTable,
    Floats,
    Geometry,
    Ints,
    Numbers,
    Tiling,
)
from gemmwise.hardware.gpus import Gpu
from gemmwise.native import Deferred
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import NO_OPTIONS, Options
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import CutlassKernel, RankedConfig

LINE_BYTES = 128
WARPS_PER_GROUP = 4
WGMMA_ROWS = 64
MAX_WORKSPACE_SHARE = 0.25
"""Of the GPU's memory."""
MIN_ASYNC_COPY_BYTES = 4
MOST_REGISTERS = 272
"""The estimate of registers is rough, so a variant is dropped only if it clearly spills."""


class Footprint(NamedTuple):
    """How each config of a table runs on one problem and GPU.

    A work item is one whole output tile, or one K chunk of a split tile. Whole tiles run first.
    Unless a config's split_k_kind says otherwise, a second kernel adds up the partial sums.
    Counts of tiles are floats, since the largest problems overflow 64 bits.
    """

    instruction: Ints
    mma_rows: Ints
    """The tile's extent along the instruction's M: tile_n if the operands are swapped."""
    mma_columns: Ints
    accumulators: Ints
    """More than 1 where a width such as 192 is a sum of powers of two."""
    slices: Ints
    """More than 1 where a config has no geometry, but its warps divide each K step."""
    passes: Ints
    """Instructions in the place of each one, where operands are multiplied in a wider type."""
    tma_loads: Bools
    tma_store: Bools
    multicasts: Bools
    """Whether a cluster loads only once what its CTAs share."""
    sums_in_output: Bools
    """Whether `in_place` keeps its running sum in D, or in a buffer of the accumulator's type."""
    persistent: Bools
    load_bytes_a: Ints
    """Bytes in each access to the problem's A: 16 when aligned."""
    load_bytes_b: Ints
    store_bytes: Ints
    buffers: Ints
    """K steps that shared memory holds at once."""
    smem_bytes: Ints
    registers: Ints
    """What a thread needs, estimated; whatever exceeds its limit spills."""
    ctas_per_sm: Ints
    tiles: Floats
    """Output tiles of all batches and groups."""
    ctas: Floats
    """CTAs that do work; a persistent one loops over its share of the work items."""
    split_tiles: Floats
    splits: Numbers
    """K chunks of each split tile, after rounding them up to whole K steps: stream-K's mean."""
    k_steps: Ints
    """Main-loop steps of a whole tile: the mean, for groups along k."""
    chunk_steps: Ints


CANDIDATE_ROWS = (*COLUMNS, *Footprint._fields)


@dataclass(eq=False)
class Candidates:
    """Legal configs with their footprints, in the one matrix that the model prices."""

    kernels: tuple[str, ...]
    knobs: tuple[str, ...]
    has_geometry: bool
    columns: Floats | Deferred
    """Proposals are deferred, since most are priced once and dropped without being stored."""

    @classmethod
    def of(cls, table: ConfigTable, footprint: Footprint) -> "Candidates":
        fields, others = np.split(table.values, [len(COLUMNS)])
        values = np.array([*fields, *footprint, *others], dtype=np.float64)
        return cls(table.kernels, table.knobs, table.has_geometry, values)

    @property
    def values(self) -> Floats:
        """A column for each config. The rows are CANDIDATE_ROWS, any GEOMETRY, and `knobs`."""
        if isinstance(columns := self.columns, Deferred):
            columns = self.columns = columns.outputs()
        return columns

    @property
    def size(self) -> int:
        columns = self.columns
        count: int = (columns.columns if isinstance(columns, Deferred) else columns).shape[1]
        return count

    @property
    def table(self) -> ConfigTable:
        values = self.values.take(_config_rows(len(self.values)), axis=0)
        return ConfigTable(self.kernels, values.astype(np.int64), self.knobs)

    def fields(self, rows: Ints) -> list[tuple[int, ...]]:
        """Those columns of the table."""
        values = self.values.take(rows, axis=1).take(_config_rows(len(self.values)), axis=0)
        return list(map(tuple, values.T.astype(np.int64).tolist()))

    def geometry(self, row: int) -> Geometry | None:
        if not self.has_geometry:
            return None
        return Geometry(*self.values[len(CANDIDATE_ROWS) :, row][: len(GEOMETRY)].tolist())

    def entry(self, row: int) -> tuple[Tiling, Footprint]:
        """One config, with a number in each field."""
        fields = self.values[: len(CANDIDATE_ROWS), row].tolist()
        return Tiling(*fields[: len(COLUMNS)]), Footprint(*fields[len(COLUMNS) :])

    def take(self, rows: Ints) -> "Candidates":
        columns = self.columns
        taken = columns.outputs(rows) if isinstance(columns, Deferred) else columns.take(rows, 1)
        return Candidates(self.kernels, self.knobs, self.has_geometry, taken)


@functools.cache
def _config_rows(count: int) -> Ints:
    return np.array([*range(len(COLUMNS)), *range(len(CANDIDATE_ROWS), count)])


Work = Sequence[tuple[Problem, Sequence[Config]]]
Entries = tuple[RankedConfig, ...]
Rule = tuple[Bools, str]
"""The configs that break it, and what to tell their owner."""
Refusal = tuple[str, object, str]
"""A problem's field, whether it is refused, and why."""


class Backend(ABC):
    """Built-in, custom, or either of those under options. Backends are keys of caches."""

    name: str
    kernel_version: str = "1"
    """Changes whenever the kernels change enough to outdate their timings."""
    kernels: tuple[str, ...]
    is_custom: bool = False
    resembles: ClassVar[str | None] = None
    """The built-in backend whose calibrations serve while this one has none."""
    has_geometry: ClassVar[bool] = False
    """Whether a built-in one's configs spell out their warps, instructions and clusters."""
    overlaps_launches: ClassVar[bool] = False
    """Whether a built-in one's kernel starts while the previous kernel ends."""

    @property
    def built_in(self) -> "Backend":
        """The one whose rules it follows."""
        return self

    @property
    def plain(self) -> "Backend":
        """Without the options that `constrain` put it under."""
        return self

    @property
    def search_options(self) -> Options:
        """Those that `constrain` put it under."""
        return NO_OPTIONS

    @abstractmethod
    def check_problem(self, problem: Problem, gpu: Gpu) -> None:
        """Raise InputError if no config can run this problem on this GPU."""

    @abstractmethod
    def candidates(self, problem: Problem, gpu: Gpu) -> Candidates:
        """The legal configs that are worth ranking or timing, in a fixed order."""

    @abstractmethod
    def rejections(self, problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> dict[int, str]:
        """Why each illegal config is illegal, by its index."""

    @abstractmethod
    def footprint(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
        """Describe legal configs."""

    def ctas_that_fit(self, gpu: Gpu, table: ConfigTable, used: Footprint) -> Ints:
        """On an SM, once options have changed a footprint's shared memory or registers."""
        return resident_ctas(gpu, table.warps, used.smem_bytes, used.registers).clip(min=1)

    def missing_kernel(self, problem: Problem) -> str | None:
        """For a problem that can be estimated but not run, a clause that says so."""
        return None

    def with_extras(
        self, entries: Entries, problem: Problem, gpu: Gpu, asked: "Backend"
    ) -> Entries:
        """With what only this backend's answers carry. `asked` follows its rules."""
        return entries

    def cutlass_kernel(
        self, problem: Problem, config: Config, used: Footprint
    ) -> CutlassKernel | None:
        return None

    def check_runnable(self, problem: Problem, gpu: Gpu) -> None:
        """As `check_problem`, for a problem that is to be run or has been timed."""
        self.check_problem(problem, gpu)
        require_kernel(self.missing_kernel(problem))

    def check_measurable(self, problem: Problem) -> None:
        """Refuse what `measure` and workers cannot time, although someone else might."""
        require_kernel(self.missing_kernel(problem))

    def propose(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        return self.candidates(problem, gpu).table

    def legal(self, problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> list[Config]:
        illegal = self.rejections(problem, gpu, configs) if configs else {}
        return [config for index, config in enumerate(configs) if index not in illegal]

    def rejections_of_each(self, work: Work, gpu: Gpu) -> list[dict[int, str]]:
        """The `rejections` of several problems, which may be quicker to find together."""
        return [self.rejections(problem, gpu, configs) for problem, configs in work]

    def runs_as_timed(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> list[bool]:
        """Whether a timing of each legal config still says how long it takes."""
        return [True] * len(table)

    def ruled_out(
        self, problem: Problem, gpu: Gpu, timed: Collection[Config], offered: Candidates
    ) -> set[Config]:
        """The timed configs that its options keep out of a ranking."""
        return set()

    def why_none(self, problem: Problem, gpu: Gpu, observed: ConfigTable | None) -> InputError:
        """For a ranking without configs. `observed` are those that a custom kernel is held to."""
        return InputError(
            "problem",
            f"none of the configs that {self.name} has been timed with can run it; "
            "rank your own candidates, or commit timings of such a problem",
        )


def candidates_of(backend: Backend, problem: Problem, gpu: Gpu, table: ConfigTable) -> Candidates:
    return Candidates.of(table, backend.footprint(problem, gpu, table))


def refuse(refusals: Iterable[Refusal]) -> None:
    for field, is_refused, reason in refusals:
        if is_refused:
            raise InputError(field, reason)


def require_kernel(missing: str | None) -> None:
    """Refuse to run, or to take timings of, what `Backend.missing_kernel` spoke of."""
    if missing:
        raise InputError(
            "precision", f"{missing}, and only estimates it; for your own, make a custom backend"
        )


def register_limit(sm: Any, warps: Any) -> Any:
    """The most that one thread of a CTA can have. `sm` is an Architecture, or the model's terms."""
    return np.minimum(sm.registers_per_sm / (sm.warp_size * warps), sm.registers_per_thread)


def resident_ctas(gpu: Gpu, warps: Ints, smem_bytes: Ints, registers: Ints) -> Ints:
    """How many CTAs an SM holds. The compiler spills sooner than take too many registers."""
    arch = gpu.architecture
    by_smem = gpu.smem_per_sm_kib * 1024 // (smem_bytes + arch.reserved_smem_kib * 1024)
    allocated = (np.minimum(registers, arch.registers_per_thread) + 7) // 8 * 8
    by_registers = np.maximum(arch.registers_per_sm // (allocated * arch.warp_size * warps), 1)
    by_warps = np.minimum(arch.warps_per_sm // warps, arch.ctas_per_sm)
    resident: Ints = np.minimum(np.minimum(by_smem, by_registers), by_warps)
    return resident


def count_threads(gpu: Gpu, table: ConfigTable) -> Ints:
    return table.warps * gpu.architecture.warp_size


def smem_share(gpu: Gpu, ctas_per_sm: Any) -> Any:
    """The most shared memory that each of so many CTAs on an SM can have."""
    share = gpu.smem_per_sm_kib * 1024 // ctas_per_sm - gpu.architecture.reserved_smem_kib * 1024
    return np.minimum(share, gpu.smem_per_block_kib * 1024)


def smem_faults(gpu: Gpu, rows: Ints, smem_bytes: Ints) -> dict[int, str]:
    """The reasons of those among `rows` that need more shared memory than a CTA can have."""
    limit = gpu.smem_per_block_kib * 1024
    over = smem_bytes > limit
    return {
        row: f"needs {need:,} bytes of shared memory, but {gpu.name} allows {limit:,}; "
        "use fewer stages or a smaller tile"
        for row, need in zip(rows[over].tolist(), smem_bytes[over].tolist(), strict=True)
    }
