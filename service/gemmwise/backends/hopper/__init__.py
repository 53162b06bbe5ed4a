"""The `hopper` backend: the rules of our CUDA C++ kernel, in `gemmwise_kernels.hopper`."""

from collections.abc import Iterator

import numpy as np

from gemmwise.backends.base import WGMMA_ROWS, Candidates, Footprint, Refusal, Rule, candidates_of
from gemmwise.backends.cuda import kernels
from gemmwise.backends.cuda.backend import CudaBackend
from gemmwise.backends.cuda.kernels import Design, transposed_sides
from gemmwise.backends.cuda.rules import is_among
from gemmwise.backends.cuda.schedule import schedule
from gemmwise.backends.hopper import space
from gemmwise.backends.hopper.layout import (
    MOST_CTAS,
    MOST_STAGES,
    SMEM_BYTES,
    TILE_K,
    clusters_at_once,
)
from gemmwise.backends.hopper.space import COOPERATIVE, PINGPONG, cluster_size, layout_of
from gemmwise.backends.problems import tma_can_store, tma_obstacle
from gemmwise.backends.table import IN_CLUSTER, Bools, ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_MOST_SUMS_OF_A_GROUP = 128 * 192
_INSTEAD = "; use the triton backend"


class HopperBackend(CudaBackend):
    name = "hopper"
    # Raise it whenever the kernel's speed changes, or old timings will stand for the new kernel.
    kernel_version = "1"
    designs = {COOPERATIVE: kernels.COOPERATIVE, PINGPONG: kernels.PINGPONG}  # noqa: RUF012
    splits = {COOPERATIVE: (IN_CLUSTER,)}  # noqa: RUF012
    sums_in_output = False
    overlaps_launches = True

    def refusals(self, problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
        yield (
            "gpu",
            gpu.architecture.wide_instruction != Instruction.WGMMA,
            f"the hopper backend is for sm90, but {gpu.name} is sm{gpu.arch}{_INSTEAD}",
        )
        yield (
            "gpu",
            gpu.smem_per_block_kib * 1024 < SMEM_BYTES,
            f"the hopper kernel needs {SMEM_BYTES // 1024} KiB of shared memory{_INSTEAD}",
        )
        lacks = "the hopper kernel has no"
        yield (
            "precision",
            problem.precision not in ("TST", "HSH"),
            f"{lacks} {problem.types}; it runs bf16 (TST) and fp16 (HSH){_INSTEAD}",
        )
        yield "layout", problem.layout != "TN_ROW_MAJOR", f"{lacks} layout but TN{_INSTEAD}"
        yield "batch", problem.batch > 1, f"{lacks} batches{_INSTEAD}"
        yield "groups", problem.groups, f"{lacks} groups{_INSTEAD}"
        yield "beta", problem.beta, f"{lacks} C to add{_INSTEAD}"
        yield "problem", (obstacle := tma_obstacle(problem, gpu)), f"{obstacle}{_INSTEAD}"
        yield (
            "problem",
            not tma_can_store(problem),
            f"the hopper kernel needs n and ldd padded to multiples of 8{_INSTEAD}",
        )

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return not any(is_refused for _, is_refused, _ in self.refusals(problem, gpu))

    def has_variants(self, problem: Problem, gpu: Gpu) -> bool:
        return True

    def candidates(self, problem: Problem, gpu: Gpu) -> Candidates:
        return candidates_of(self, problem, gpu, space.proposals(problem, gpu))

    def swap_rules(self, problem: Problem, t: ConfigTable, d: Design) -> Iterator[Rule]:
        return iter(())

    def rules(self, problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
        g, is_pingpong = t.geometry, t.is_kernel(PINGPONG)
        groups = t.tile_m // g.warp_m
        yield t.tile_k != TILE_K, f"tile_k must be {TILE_K}"
        yield g.warp_n != t.tile_n, "warp_n must equal tile_n"
        yield ~is_among(g.warp_m, WGMMA_ROWS, 2 * WGMMA_ROWS), "warp_m must be 64 or 128"
        yield is_pingpong & (groups > 1), f"with {PINGPONG}, warp_m must equal tile_m"
        yield groups > 3, "tile_m may be at most three times warp_m"
        yield t.tile_n > 2 * g.instr_n, "instr_n must be tile_n, or half of it"
        yield (
            g.warp_m * g.warp_n > _MOST_SUMS_OF_A_GROUP,
            "with a warp_m of 128, tile_n must be at most 192",
        )
        yield (
            (groups == 3) & (g.instr_n > space.WIDEST_FOR_THREE_GROUPS),
            f"with 12 warps, instr_n must be at most {space.WIDEST_FOR_THREE_GROUPS}",
        )
        yield t.tile_n % (8 * g.cluster_m) > 0, "tile_n must be a multiple of 8 times cluster_m"
        yield t.tile_m % (8 * g.cluster_n) > 0, "tile_m must be a multiple of 8 times cluster_n"
        yield t.stages > MOST_STAGES, f"stages must be at most {MOST_STAGES}"
        yield (
            t.stages > layout_of(t).most_stages(loops=is_pingpong),
            "the stages do not fit in shared memory; use fewer, or a smaller tile",
        )
        most = min(MOST_CTAS, gpu.sms)
        yield (
            cluster_size(t) > most,
            f"cluster_m times cluster_n times split_k must be at most {most}",
        )
        yield (
            ~layout_of(t).can_split(t.split_k),
            "the parts' sums do not fit in shared memory; lower split_k, or use a smaller tile",
        )

    def footprint(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
        used, size = super().footprint(problem, gpu, table), cluster_size(table)
        layout = layout_of(transposed_sides(table))
        slots = clusters_at_once(gpu.sms, size) * size * 1.0
        can_loop = (table.split_k == 1) & (table.stages <= layout.most_stages(loops=True))
        # A single wave counts too, since the physics takes its SMs from a persistent grid.
        persistent: Bools = can_loop | (used.tiles * table.split_k <= slots)
        return used._replace(
            persistent=persistent,
            smem_bytes=np.full_like(size, SMEM_BYTES),
            **schedule(problem, table, persistent, used.tiles, slots)._asdict(),
        )
