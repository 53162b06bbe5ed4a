"""What a backend tells the model: which configs are legal, and what they occupy."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from gemmwise.backends.table import Bools, ConfigTable, Floats, Ints
from gemmwise.config import Config
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem


class Instruction(IntEnum):
    FMA = 0
    MMA_SYNC = 1
    WGMMA = 2
    TCGEN05 = 3


@dataclass(frozen=True, eq=False)
class Footprint:
    """How each config of a table runs on one problem and GPU.

    A work item is one whole output tile, or one K chunk of a split tile. Whole tiles run first.
    Split tiles write partial sums to a workspace, which a second kernel adds up.
    Counts of tiles are floats, since the largest problems overflow 64 bits.
    """

    instruction: Ints
    mma_rows: Ints
    """The tile's extent along the instruction's M: tile_n if the operands are swapped."""
    mma_columns: Ints
    accumulators: Ints
    """More than 1 where a width such as 192 is a sum of powers of two."""
    tma_loads: Bools
    tma_store: Bools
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
    ctas: Floats
    """CTAs that do work; a persistent one loops over its share of the work items."""
    tiles: Floats
    """Output tiles of all batches and groups."""
    split_tiles: Floats
    splits: Ints
    """K chunks of each split tile, after rounding chunks up to whole K steps."""
    k_steps: Ints
    """Main-loop steps of a whole tile: the mean, for groups along k."""
    chunk_steps: Ints


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kernel_version(self) -> str:
        """Changes whenever the kernels change enough to outdate their timings."""

    @property
    def kernels(self) -> tuple[str, ...]: ...

    def check_problem(self, problem: Problem, gpu: Gpu) -> None:
        """Raise InputError if no config can run this problem on this GPU."""

    def propose(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        """The legal configs that are worth ranking or timing: never none, in a fixed order."""

    def rejections(self, problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> dict[int, str]:
        """Why each illegal config is illegal, by its index."""

    def footprint(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
        """Describe legal configs."""
