"""The `nvfuser` backend: the Ampere and Hopper matmul schedulers of nvFuser."""

from collections.abc import Iterator

import numpy as np

from gemmwise.backends.cuda.backend import CudaBackend, Refusal
from gemmwise.backends.cuda.kernels import (
    MULTISTAGE,
    WARP_SPECIALIZED,
    Design,
    Shape,
    warp_shapes,
    wide_shapes,
)
from gemmwise.backends.cuda.rules import Rule
from gemmwise.backends.problems import tma_obstacle
from gemmwise.backends.table import IN_PLACE, ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_DESIGNS = {"ampere": MULTISTAGE, "hopper": WARP_SPECIALIZED}
_WIDTHS = (16, 32, 64, 128, 192, 256)
_MAX_CLUSTER = 8
_MAX_SWIZZLE = 255


class NvfuserBackend(CudaBackend):
    name = "nvfuser"
    designs = _DESIGNS
    splits = dict.fromkeys(_DESIGNS, (IN_PLACE,))
    clusters = ((1, 1), (2, 1), (1, 2))
    sums_in_output = False

    def refusals(self, problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
        types = problem.types
        yield (
            "gpu",
            gpu.architecture.has_tma and not _is_hopper(gpu),
            f"the nvfuser backend is for sm80 to sm90, but {gpu.name} is sm{gpu.arch}; "
            "use the generic backend",
        )
        yield (
            "precision",
            types.a != types.b or types.a.bits != 16 or types.compute.name != "fp32",
            f"nvFuser cannot schedule {types}; it multiplies fp16 or bf16, alike in A and B, "
            "and sums in fp32; use the generic backend",
        )
        yield "groups", problem.groups, "nvFuser's scheduler has none; use generic or triton"
        if _is_hopper(gpu):
            obstacle = tma_obstacle(problem, gpu)
            yield "problem", obstacle, f"nvFuser loads by TMA on Hopper, and {obstacle}; pad it"

    def obstacle(self, kernel: str, problem: Problem, gpu: Gpu) -> str | None:
        if kernel == "ampere" and _is_hopper(gpu):
            return f"nvFuser schedules for Hopper on {gpu.name}"
        return super().obstacle(kernel, problem, gpu)

    def shapes(self, problem: Problem, gpu: Gpu) -> Iterator[Shape]:
        yield from warp_shapes("ampere", (16, 16, 16), sliced=False)
        rows = ((64, 64), (128, 64), (192, 64), (256, 128))
        yield from wide_shapes("hopper", WARP_SPECIALIZED, problem, rows, _WIDTHS)

    def rules(self, problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
        g = t.geometry
        yield g.warp_k != t.tile_k, "nvFuser's warps do not divide K; set warp_k to tile_k"
        yield (
            (d.instruction == Instruction.MMA_SYNC) & (g.instr_k != 16),
            "the instruction must be 16x8x16 or 16x16x16",
        )
        yield g.cluster_m * g.cluster_n > _MAX_CLUSTER, f"a cluster has at most {_MAX_CLUSTER} CTAs"
        yield t.swizzle > _MAX_SWIZZLE, f"swizzle must be at most {_MAX_SWIZZLE}"

    def size_rules(self, problem: Problem, t: ConfigTable) -> Iterator[Rule]:
        g = t.geometry
        is_clustered = g.cluster_m * g.cluster_n > 1
        rows, columns = np.ceil(problem.m / t.tile_m), np.ceil(problem.n / t.tile_n)
        yield (
            (rows % g.cluster_m + columns % g.cluster_n) > 0,
            "the cluster must divide the number of tiles along m and n",
        )
        yield is_clustered & (t.split_k > 1), "nvFuser replaces the cluster of a split; give 1x1"


def _is_hopper(gpu: Gpu) -> bool:
    return gpu.architecture.wide_instruction == Instruction.WGMMA
