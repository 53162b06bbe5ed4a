"""The designs of GEMM kernel that these backends choose among."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import WARPS_PER_GROUP, WGMMA_ROWS
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem


class Design(NamedTuple):
    """Of one kernel, or with an array in each field, of a table's configs."""

    instruction: Any
    tma: Any = False
    loader_warps: Any = 0
    """Warps beside those that compute."""
    persistent: Any = False
    tiles_in_flight: Any = 1
    """Sets of warps that each work on a tile of their own."""
    ctas: Any = 1
    """That run one instruction together."""

    @property
    def unit_warps(self) -> Any:
        """The warps that one warp tile belongs to."""
        return 1 + (WARPS_PER_GROUP - 1) * (self.instruction >= Instruction.WGMMA)


SIMT = Design(Instruction.FMA)
MULTISTAGE = Design(Instruction.MMA_SYNC)
WARP_SPECIALIZED = Design(Instruction.WGMMA, tma=True, loader_warps=4)
COOPERATIVE = WARP_SPECIALIZED._replace(persistent=True)
PINGPONG = COOPERATIVE._replace(tiles_in_flight=2)
ONE_SM = COOPERATIVE._replace(instruction=Instruction.TCGEN05)
TWO_SM = ONE_SM._replace(ctas=2)

Triple = tuple[int, int, int]


class Shape(NamedTuple):
    """The tiles of a kernel that is worth compiling."""

    kernel: str
    tile: Triple
    warp: Triple
    instr: Triple


def designs_of(designs: Sequence[Design], table: ConfigTable) -> Design:
    return Design(*np.array(designs, dtype=np.int64).T.take(table.values[0], axis=1))


def is_fp4(problem: Problem) -> bool:
    """Tensor cores reach fp4's peak only with a scale factor for each block along K."""
    return problem.types.multiplied.name == "fp4"


def instruction_depth(problem: Problem) -> int:
    """Tensor cores take 32 bytes along K, and 4 elements of the widest types."""
    return max(256 // problem.types.multiplied.bits, 4)


def warp_instruction(problem: Problem) -> Triple:
    """FMA where no tensor core takes the type, else the widest mma.sync."""
    dtype = problem.types.multiplied
    if dtype.name in ("fp32", "complex64"):
        return 1, 1, 1
    return 8 if dtype.bits >= 64 else 16, 8, instruction_depth(problem)


def obstacle(design: Design, problem: Problem, gpu: Gpu) -> str | None:
    """Why the GPU has no such instruction for the problem's types, if it has none."""
    dtype, arch = problem.types.multiplied, gpu.architecture
    if design.instruction == Instruction.FMA:
        is_float = dtype.name in ("fp32", "fp64", "complex64", "complex128")
        return None if is_float else f"{dtype.name} runs on tensor cores"
    if warp_instruction(problem) == (1, 1, 1):
        return f"tensor cores do not multiply {dtype.name}"
    if design.instruction == Instruction.MMA_SYNC:
        lacks_it = is_fp4(problem) and not arch.has_fp4_mma_sync
        return f"{gpu.name}'s mma.sync does not multiply fp4" if lacks_it else None
    name = design.instruction.name.lower()
    if design.instruction != arch.wide_instruction:
        return f"{gpu.name} has no {name}"
    if dtype.name in arch.wide_instruction_lacks:
        return f"{gpu.name}'s {name} does not multiply {dtype.name}"
    return None


# CTA tiles, each with its warp tile.
_WARP_TILINGS = (
    (256, 128, 64, 64), (128, 256, 64, 64), (256, 64, 64, 64), (64, 256, 64, 64),
    (128, 128, 64, 64), (128, 128, 64, 32), (128, 64, 64, 32), (64, 128, 32, 64),
    (128, 64, 32, 32), (64, 64, 32, 32), (128, 32, 32, 32), (32, 128, 32, 32),
    (64, 32, 32, 32), (32, 64, 32, 32), (32, 32, 32, 32), (32, 32, 16, 16), (16, 128, 16, 32),
    (16, 64, 16, 32), (128, 64, 64, 64), (64, 128, 64, 64), (64, 64, 32, 64), (64, 64, 64, 32),
    (32, 128, 32, 64), (128, 32, 64, 32),
)  # fmt: skip
_SIMT_DEPTH = 8


def warp_shapes(kernel: str, instr: Triple, sliced: bool) -> Iterator[Shape]:
    """For FMA and mma.sync. With `sliced`, tiles of few warps also get more, along K."""
    depths = (_SIMT_DEPTH,) if instr[2] == 1 else (2 * instr[2], 4 * instr[2])
    for m, n, warp_m, warp_n in _WARP_TILINGS:
        for depth in depths:
            warp = warp_m, warp_n, depth
            yield Shape(kernel, (m, n, depth), warp, instr)
            if sliced and m * n <= 2 * warp_m * warp_n and depth == depths[0]:
                yield Shape(kernel, (m, n, 2 * depth), warp, instr)


def wide_shapes(
    kernel: str, design: Design, problem: Problem, rows: Sequence[tuple[int, int]],
    widths: Sequence[int],
) -> Iterator[Shape]:  # fmt: skip
    """For wgmma and tcgen05. `rows` are pairs of tile_m and warp_m."""
    step = instruction_depth(problem)
    for m, warp_m in rows:
        instr_m = WGMMA_ROWS if design.instruction == Instruction.WGMMA else m * design.ctas
        for n in widths:
            # Long steps spread the cost of a step's barriers, which only small tiles notice.
            for k in (4 * step, 8 * step) if m + n <= 192 else (4 * step,):
                yield Shape(kernel, (m, n, k), (warp_m, n, k), (instr_m, n, step))
