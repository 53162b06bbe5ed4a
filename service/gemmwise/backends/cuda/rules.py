"""The rules that the hardware sets for every such kernel."""

from collections.abc import Iterator

import numpy as np

from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES, Rule
from gemmwise.backends.cuda.kernels import (
    Design,
    instruction_depth,
    is_microscaled,
    microscaled_name,
    warp_instruction,
)
from gemmwise.backends.cuda.resources import accumulator_registers
from gemmwise.backends.problems import narrowest_load
from gemmwise.backends.table import STREAM_K, UNSPLIT, Bools, ConfigTable, Ints
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import MAX_TILE, Problem

MAX_STAGES = 64
MAX_SPLIT_K = 256
MAX_GRID_SIDE = 65535
"""Of a launch's second and third axes."""
_MAX_TMA_SIDE = 256
_MAX_THREADS = 1024


def is_among(values: Ints, *choices: int) -> Bools:
    matches: Bools = (values[:, None] == choices).any(axis=1)
    return matches


def may_overflow_grid(problem: Problem) -> bool:
    """Whether any config can break `grid_rule`. No tile has under 8 columns."""
    return problem.n > 8 * MAX_GRID_SIDE or problem.batch > MAX_GRID_SIDE


def grid_rule(problem: Problem, columns_per_cta: Ints, is_plain_grid: Bools) -> Rule:
    """For kernels that launch a CTA for each tile, with n and the batch on the later axes."""
    longest = np.maximum(np.ceil(problem.n / columns_per_cta), problem.batch)
    return (
        is_plain_grid & (longest > MAX_GRID_SIDE),
        f"this kernel launches at most {MAX_GRID_SIDE:,} batches, and as many tiles along n",
    )


def hardware_rules(problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
    if depth := problem.b.quantisation.depth:
        yield (
            (t.tile_k % depth > 0) & (depth % t.tile_k > 0),
            f"tile_k must divide the scales' block of {depth}, or be a multiple of it",
        )
    yield from _tile_rules(problem, gpu, t, d)
    yield from _instruction_rules(problem, t, d)
    yield from _cluster_rules(gpu, t, d)
    yield (t.stages < 2) | (t.stages > MAX_STAGES), f"stages must be from 2 to {MAX_STAGES}"
    if narrowest_load(problem) < MIN_ASYNC_COPY_BYTES:
        yield (
            (t.stages > 2) & (d.tma == 0),
            f"more than 2 stages need A and B aligned to {MIN_ASYNC_COPY_BYTES} bytes, for "
            "asynchronous copies; use 2 stages, or pad them",
        )
    has_count = ~is_among(t.geometry.split_k_kind, UNSPLIT, STREAM_K)
    yield (
        has_count != (t.split_k > 1),
        "split_k must be 1 if split_k_kind is none or stream_k, and 2 or more otherwise",
    )
    yield t.split_k > MAX_SPLIT_K, f"split_k must be at most {MAX_SPLIT_K}"


def _tile_rules(problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
    arch = gpu.architecture
    g, longest = t.geometry, np.maximum(np.maximum(t.tile_m, t.tile_n), t.tile_k)
    yield longest > MAX_TILE, f"a tile's sides must be at most {MAX_TILE}"
    yield (
        (longest > _MAX_TMA_SIDE) & (d.tma > 0),
        f"TMA copies at most {_MAX_TMA_SIDE} elements a side; use a smaller tile",
    )
    yield (
        (t.tile_m % g.warp_m + t.tile_n % g.warp_n + t.tile_k % g.warp_k) > 0,
        "the warp tile must divide the CTA's tile along m, n and k",
    )
    yield (
        t.warps != count_warps(t, d),
        "warps must be the number of warp tiles in the CTA's tile, times 4 with wgmma or tcgen05, "
        "and twice that for ping-pong",
    )
    threads = (t.warps + d.loader_warps) * arch.warp_size
    yield threads > _MAX_THREADS, f"a CTA has at most {_MAX_THREADS} threads; use fewer warps"
    yield (
        accumulator_registers(problem, gpu, t, d) > arch.registers_per_thread,
        f"the accumulators need more than a thread's {arch.registers_per_thread} registers; "
        "use a smaller warp tile",
    )


def count_warps(t: ConfigTable, d: Design) -> Ints:
    g = t.geometry
    units = t.tile_m // g.warp_m * (t.tile_n // g.warp_n) * (t.tile_k // g.warp_k)
    warps: Ints = units * d.unit_warps * d.tiles_in_flight
    return warps


def _instruction_rules(problem: Problem, t: ConfigTable, d: Design) -> Iterator[Rule]:
    g, depth = t.geometry, instruction_depth(problem)
    m, n, k = g.instr_m, g.instr_n, g.instr_k
    yield (d.instruction == Instruction.FMA) & (m * n * k > 1), "FMA's instruction is 1x1x1"
    rows = warp_instruction(problem)[0]
    yield (
        (d.instruction == Instruction.MMA_SYNC)
        & ((m != rows) | ~is_among(n, 8, 16) | ~is_among(k, depth, max(depth // 2, 4))),
        f"mma.sync's instruction for this precision is {rows}x8x{depth}",
    )
    yield (
        (d.instruction == Instruction.WGMMA) & ((m != 64) | (n % 8 > 0) | (k != depth)),
        f"wgmma's instruction for this precision is 64xNx{depth}, with N a multiple of 8",
    )
    is_tcgen05 = d.instruction == Instruction.TCGEN05
    yield (
        is_tcgen05 & (~is_among(t.tile_m, 64, 128) | (m != t.tile_m * d.ctas)),
        "with tcgen05, tile_m must be 64 or 128, and instr_m as much, or twice that for a pair",
    )
    yield (
        is_tcgen05 & ((n != t.tile_n) | (n % np.where(m > 64, 16, 8) > 0) | (k != depth)),
        f"with tcgen05, instr_k must be {depth}, and instr_n must be tile_n: a multiple of 16, "
        "or of 8 if instr_m is 64",
    )
    if is_microscaled(problem):
        name = microscaled_name(problem)
        yield is_tcgen05 & (m < 128), f"with tcgen05, {name} needs an instr_m of 128 or 256"
    yield n > _MAX_TMA_SIDE, f"instr_n must be at most {_MAX_TMA_SIDE}"
    yield (
        (g.warp_m * d.ctas % m + g.warp_n % n + g.warp_k % k) > 0,
        "the instruction must divide the warp tile along m, n and k",
    )
    yield (
        (d.instruction >= Instruction.WGMMA) & (g.warp_k != t.tile_k),
        "warp groups cannot divide K among them; set warp_k to tile_k",
    )
    yield is_tcgen05 & (g.warp_m != t.tile_m), "with tcgen05, the warp tile is the CTA's tile"


def _cluster_rules(gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
    g = t.geometry
    size = g.cluster_m * g.cluster_n
    yield (size > 1) & (d.tma == 0), "only TMA multicasts; give this kernel a 1x1 cluster"
    most = min(gpu.architecture.max_cluster, gpu.sms)
    yield size > most, f"on {gpu.name}, cluster_m times cluster_n must be at most {most}"
    yield g.cluster_m % d.ctas > 0, "a pair of CTAs needs an even cluster_m"
