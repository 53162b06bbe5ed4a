"""The `nvfuser` backend: the Ampere and Hopper matmul schedulers of nvFuser."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gemmwise.backends.base import (
    WARPS_PER_GROUP,
    WGMMA_ROWS,
    Backend,
    Candidates,
    Entries,
    Refusal,
    Rule,
    candidates_of,
    register_limit,
    smem_share,
)
from gemmwise.backends.cuda.backend import CudaBackend
from gemmwise.backends.cuda.kernels import (
    COOPERATIVE,
    MULTISTAGE,
    WARP_SPECIALIZED,
    Design,
    Shape,
    warp_shapes,
)
from gemmwise.backends.nvfuser import faults, overrides
from gemmwise.backends.nvfuser.overrides import PERSISTENT
from gemmwise.backends.nvfuser.params import matmul_params
from gemmwise.backends.problems import tma_obstacle
from gemmwise.backends.table import IN_PLACE, Bools, ConfigTable, Ints
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_DESIGNS = {"ampere": MULTISTAGE, "hopper": WARP_SPECIALIZED, PERSISTENT: COOPERATIVE}
# Each is tile_m, tile_n, warp_m and warp_n. Others won little in sweeps on an H100.
_TILINGS = {
    # Only warp groups side by side, in widths that TMA does not store, keep a split from racing.
    "hopper": (
        *((64, 2 * n, 64, n) for n in (8, 16, 32, 48, 96)),
        (64, 64, 64, 16), (128, 64, 64, 32), (128, 96, 64, 48), (128, 192, 128, 96),
    ),
    PERSISTENT: (
        *((64, n, 64, n) for n in (16, 32, 48, 64, 96, 128, 160, 192)),
        *((128, n, 64, n) for n in (32, 64, 96, 128, 144, 160, 192, 224, 256)),
        *((192, n, 64, n) for n in (16, 32, 64, 128, 144)),
        *((64, 2 * n, 64, n) for n in (8, 16, 24, 32, 48, 64, 96, 128)),
        (64, 192, 64, 64), (64, 256, 64, 64), (256, 96, 64, 96), (256, 128, 64, 128),
    ),
}  # fmt: skip
_LEAST_AREA_FOR_SHORT_STEPS = 128 * 192
_MAX_CLUSTER = 8
_MAX_SWIZZLE = 255


class NvfuserBackend(CudaBackend):
    name = "nvfuser"
    designs = _DESIGNS
    splits = dict.fromkeys(("ampere", "hopper"), (IN_PLACE,))
    clusters = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))
    most_stages = overrides.MOST_STAGES
    multicasts = False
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
        for kernel, tilings in _TILINGS.items():
            for m, n, warp_m, warp_n in tilings:
                for k in (32,) * (m * n >= _LEAST_AREA_FOR_SHORT_STEPS) + (64, 128, 256):
                    yield Shape(kernel, (m, n, k), (warp_m, warp_n, k), (WGMMA_ROWS, warp_n, 16))

    def is_worth_trying(self, t: ConfigTable) -> Bools:
        """nvFuser chooses the cluster of a split."""
        worth: Bools = t.is_kernel(PERSISTENT) | (t.geometry.cluster_m * t.geometry.cluster_n == 1)
        return worth

    def steps_per_turn(self, t: ConfigTable) -> Ints:
        """Its sums pass slowly, and Ampere's steps are short."""
        usual = super().steps_per_turn(t)
        return np.where(t.is_kernel("ampere"), 4 * usual, usual)

    def candidates(self, problem: Problem, gpu: Gpu) -> Candidates:
        """On Hopper, only what a plug-in can make nvFuser run."""
        found = super().candidates(problem, gpu)
        if not _is_hopper(gpu):
            return found
        t = found.table
        is_split = t.split_k > 1
        t.swizzle[is_split] = 1  # It was chosen for another raster.
        kept = is_split | (t.is_kernel(PERSISTENT) & ~_overhangs(problem, t))
        t = t.take(kept & (t.stages == overrides.stages(problem, gpu, t)))
        return candidates_of(self, problem, gpu, overrides.as_run(problem, gpu, t))

    def stores_by_tma(self, problem: Problem, t: ConfigTable, d: Design) -> Bools:
        by_tma: Bools = faults.safely_stores_by_tma(t.split_k, t.tile_n, t.geometry.warp_n)
        return by_tma & super().stores_by_tma(problem, t, d)

    def epilogue_bytes(self, problem: Problem, t: ConfigTable, d: Design) -> Ints:
        usual = super().epilogue_bytes(problem, t, d)
        return np.where(d.persistent, overrides.output_bytes(problem, t), usual)

    def rules(self, problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
        g = t.geometry
        yield g.warp_k != t.tile_k, "nvFuser's warps do not divide K; set warp_k to tile_k"
        yield (
            (d.instruction == Instruction.MMA_SYNC) & (g.instr_k != 16),
            "the instruction must be 16x8x16 or 16x16x16",
        )
        yield g.cluster_m * g.cluster_n > _MAX_CLUSTER, f"a cluster has at most {_MAX_CLUSTER} CTAs"
        yield t.swizzle > _MAX_SWIZZLE, f"swizzle must be at most {_MAX_SWIZZLE}"
        yield (
            t.is_kernel(PERSISTENT)
            & (t.warps > 2 * WARPS_PER_GROUP)
            & (g.instr_n // 2 >= register_limit(gpu.architecture, t.warps + d.loader_warps)),
            "beyond 8 warps the loaders keep their registers, which leaves too few; lower instr_n",
        )
        yield from faults.miscompiled(problem, t)

    def size_rules(self, problem: Problem, t: ConfigTable) -> Iterator[Rule]:
        # Only the releases of early 2025 run this kernel unsplit, and they do not pad the grid.
        yield (
            t.is_kernel("hopper") & (t.split_k == 1) & _overhangs(problem, t),
            "the cluster must divide the number of tiles along m and n",
        )

    def with_extras(self, entries: Entries, problem: Problem, gpu: Gpu, asked: Backend) -> Entries:
        """Each config spelled out as nvFuser's MatmulParams."""
        if not entries:
            return entries
        table = ConfigTable.of(self.kernels, [entry.config for entry in entries])
        used = asked.footprint(problem, gpu, table)
        spare = (smem_share(gpu, used.ctas_per_sm.clip(1)) - used.smem_bytes).clip(0)
        if asked.search_options.get("smem_epilogue"):
            # The footprint has set this much aside for the very purpose.
            spare += table.tile_m * table.tile_n * problem.d.dtype.bits // 8
        return tuple(
            dataclasses.replace(entry, matmul_params=matmul_params(entry.config, problem, room))
            for entry, room in zip(entries, spare.tolist(), strict=True)
        )


def _is_hopper(gpu: Gpu) -> bool:
    return gpu.architecture.wide_instruction == Instruction.WGMMA


def _overhangs(problem: Problem, t: ConfigTable) -> Bools:
    g = t.geometry
    rows, columns = -(-problem.m // t.tile_m), -(-problem.n // t.tile_n)
    overhangs: Bools = (rows % g.cluster_m + columns % g.cluster_n) > 0
    return overhangs
