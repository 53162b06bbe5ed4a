"""The problems and configs that CUTLASS's generator lets through and its builders compile."""

from collections.abc import Iterator

import numpy as np

from gemmwise.backends import cutlass
from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES, Refusal, Rule
from gemmwise.backends.cuda.kernels import (
    Design,
    instruction_depth,
    is_fp4,
    is_microscaled,
    microscaled_name,
)
from gemmwise.backends.cuda.resources import SCALE_ROWS, block_scales, stored_part
from gemmwise.backends.cuda.rules import is_among
from gemmwise.backends.cutlass3.designs import SM120_WARP_ROWS
from gemmwise.backends.problems import narrowest_load
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_INPUTS = (
    "HHS", "HHH", "TTS", "SSF", "BBI", "QQS", "QRS", "RQS", "RRS", "OOS",
    "TUS", "HUS", "YYS", "XXS", "VVS",
)  # fmt: skip
_LEAST_MIXED_STEP = 64
"""The mixed-input main loop needs four instructions in a step, all under one scale."""
_PROMOTION_DEPTH = 128
"""The default `mma_promotion_interval` of four instructions. A longer step is refused at launch."""
_SCALES_PER_ATOM = 4
"""Along k: microscaled kernels load a row's scales so many at a time."""


def refusals(problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
    types, wide = problem.types, gpu.architecture.wide_instruction
    if not gpu.architecture.has_tma:
        is_for = "the cutlass3 backend is for Hopper and Blackwell"
        yield "gpu", True, f"{is_for}, but {gpu.name} is sm{gpu.arch}; {_instead(problem)}"
    if cause := _missing_precision(problem, gpu):
        lacks = f"the cutlass3 backend has no kernel for {types}"
        yield "precision", True, f"{lacks}: {cause}; {_instead(problem)}"
    yield "groups", problem.groups, "CUTLASS has other kernels for them; use generic or triton"
    if is_fp4(problem) or (wide != Instruction.TCGEN05 and types.a.bits == 8):
        is_tn = problem.a.row_major and not problem.b.row_major
        reason = f"{gpu.name} takes {types.a.bits}-bit inputs only as TN; give that"
        yield "layout", not is_tn, reason
    yield from _scale_refusals(problem, gpu)
    has_cp_async = wide == Instruction.WGMMA and not problem.has_block_scales
    least = MIN_ASYNC_COPY_BYTES if has_cp_async else 16
    if narrowest_load(problem) < least:
        way = f"pad them, or {_instead(problem)}"
        yield (
            "problem",
            True,
            f"on {gpu.name}, cutlass3 needs lda, ldb and the lengths of A's and B's lines to be "
            f"multiples of {least} bytes; "
            + (f"pad to multiples of {128 // types.a.bits}" if is_microscaled(problem) else way),
        )


def _instead(problem: Problem) -> str:
    is_in_cutlass2 = cutlass.has_kernel(problem.types) and not problem.has_block_scales
    return f"use the {'cutlass' if is_in_cutlass2 else 'generic'} backend"


def _scale_refusals(problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
    """What CUTLASS's main loops assert, or check before a launch."""
    instead, scales = "or use the generic backend", problem.b.quantisation
    if problem.types.is_weight_only:
        is_tn = problem.a.row_major and not problem.b.row_major
        yield "layout", not is_tn, f"CUTLASS takes 4-bit weights only as TN; give that, {instead}"
        yield (
            "scale_block",
            (scales.depth or 0) < _LEAST_MIXED_STEP,
            f"is under CUTLASS's shortest step of {_LEAST_MIXED_STEP}; give 64 or 128, {instead}",
        )
        yield (
            "n",
            problem.n % 8,
            f"must be a multiple of 8 for TMA to load the scales; pad it, {instead}",
        )
    if problem.rescales_sums and gpu.architecture.wide_instruction is None:
        for axis, block in (("n", scales.lines), ("k", scales.depth)):
            yield (
                axis,
                block and getattr(problem, axis) % block,
                f"must be a multiple of {block} for CUTLASS's block scales on {gpu.name}; "
                f"pad it, {instead}",
            )


def _missing_precision(problem: Problem, gpu: Gpu) -> str | None:
    types, arch = problem.types, gpu.architecture
    wide, name = arch.wide_instruction, types.multiplied.name
    letters = cutlass.input_letters(types)
    if types.is_weight_only and (wide != Instruction.WGMMA or types.b.name != "int4"):
        return "it takes 4-bit weights only as int4, and only on Hopper"
    if wide is None and not (types.is_fp8 or is_fp4(problem)):
        return f"on {gpu.name} it multiplies only fp8 and fp4"
    if wide and (name in arch.wide_instruction_lacks or types.multiplied.bits >= 64):
        return f"{gpu.name}'s {wide.name.lower()} does not multiply {name}"
    if letters in _INPUTS:
        return None
    if letters == "SSS":
        return "it multiplies fp32 inputs only as tf32 (SFS)"
    if types.a != types.b and not types.is_weight_only:
        return f"it does not mix {types.a.name} with {types.b.name}"
    return f"it does not sum {types.a.name} in {types.compute.name}"


def scheduler_rules(t: ConfigTable) -> Iterator[Rule]:
    g = t.geometry
    yield ~is_among(t.swizzle, 1, 2, 4, 8), "swizzle must be 1, 2, 4 or 8"
    yield (
        np.bitwise_count(g.cluster_m * g.cluster_n) > 1,
        "cluster_m and cluster_n must be powers of two",
    )


def scale_rules(problem: Problem, gpu: Gpu, t: ConfigTable) -> Iterator[Rule]:
    _, lines, depth, _ = problem.b.quantisation
    if not (lines and depth):
        return
    if problem.types.is_weight_only:
        yield (
            (t.tile_k < _LEAST_MIXED_STEP) | (t.tile_k > depth),
            f"with 4-bit weights, tile_k must be at least {_LEAST_MIXED_STEP}, and at most the "
            f"scales' block of {depth}",
        )
    if problem.rescales_sums:
        for name, side, block in (("tile_n", t.tile_n, lines), ("tile_k", t.tile_k, depth)):
            if gpu.architecture.wide_instruction == Instruction.TCGEN05:
                yield side % block > 0, f"with block scales, {name} must be a multiple of {block}"
            else:  # Hopper's builder takes a wider tile, but its main loop does not compile.
                yield side != block, f"with block scales, {name} must be {block}"


def sm100_rules(problem: Problem, t: ConfigTable, d: Design) -> Iterator[Rule]:
    if is_microscaled(problem):
        g, name = t.geometry, microscaled_name(problem)
        yield (
            (t.tile_m != SCALE_ROWS) | (t.tile_n % 64 > 0),
            f"with {name}, tile_m must be {SCALE_ROWS}, and tile_n 64, 128, 192 or 256",
        )
        least = _SCALES_PER_ATOM * (block_scales(problem)[1].depth or 0)
        *shorter, longest = depths = [depth for depth in (64, 128, 256) if depth >= least]
        yield (
            ~is_among(t.tile_k, *depths),
            f"with {name}, tile_k must be {', '.join(map(str, shorter))} or {longest}",
        )
        yield (
            np.maximum(g.cluster_m, g.cluster_n) > 4,
            f"{name}'s scale factors are multicast to at most 4 CTAs; give a cluster within 4x4",
        )
    _, columns = stored_part(problem, t, d)
    yield (
        (t.tile_n < 32) | (t.tile_n % np.minimum(columns, t.tile_n) > 0),
        "the epilogue's parts must divide tile_n; give 32, or a multiple of 64",
    )


def sm120_rules(problem: Problem, t: ConfigTable) -> Iterator[Rule]:
    g, depth = t.geometry, instruction_depth(problem)
    if is_microscaled(problem):
        yield (
            (t.tile_m % SCALE_ROWS + t.tile_n % SCALE_ROWS + t.tile_k % 128) > 0,
            f"with {microscaled_name(problem)}, each side of the tile must be 128 or 256",
        )
    for kernel, rows in SM120_WARP_ROWS.items():
        yield (
            t.is_kernel(kernel) & ((g.warp_m * rows != t.tile_m) | (g.warp_m % 32 > 0)),
            f"{kernel} needs tile_m to be a multiple of {32 * rows}, and {rows} times warp_m",
        )
    yield (
        (g.warp_n * 2 != t.tile_n) | (t.tile_n % 32 > 0) | (g.warp_k != t.tile_k),
        "tile_n must be a multiple of 32, warp_n half of it, and warp_k equal to tile_k",
    )
    yield (g.instr_n != 8) | (g.instr_k != depth), f"the instruction must be 16x8x{depth}"


def hopper_rules(problem: Problem, t: ConfigTable) -> Iterator[Rule]:
    g, bits = t.geometry, problem.types.multiplied.bits
    groups = np.where(t.is_kernel("cooperative") | t.is_kernel("cp_async_cooperative"), 2, 1)
    yield (groups == 2) & (t.tile_m % 128 > 0), "a cooperative kernel needs tile_m 128 or 256"
    yield (
        (g.warp_m * groups != t.tile_m) | (g.warp_n != t.tile_n),
        "the builder gives a warp group the CTA's tile, or half its rows if cooperative; "
        "set warp_m and warp_n so",
    )
    yield t.tile_n < 16, "tile_n must be at least 16"
    yield np.maximum(t.tile_m, np.maximum(t.tile_n, t.tile_k)) > 256, "a side must be at most 256"

    rows, columns = t.tile_m * g.cluster_m, t.tile_n * g.cluster_n
    longest = 128 if bits == 32 else 256
    yield (
        (np.maximum(rows, columns) >= 128) & (t.tile_k >= longest),
        f"CUTLASS's generator needs tile_k under {longest} if a cluster spans 128 rows or columns",
    )
    yield (
        (np.minimum(rows, columns) >= 256) & (t.tile_k >= longest // 2) & (bits > 8),
        f"CUTLASS's generator needs tile_k under {longest // 2} if a cluster spans 256x256",
    )
    if problem.types.is_fp8 and not problem.fast_accum:
        yield (
            _PROMOTION_DEPTH % t.tile_k > 0,
            f"without fast_accum, CUTLASS promotes its sums after every {_PROMOTION_DEPTH} of k; "
            "give a tile_k that divides that",
        )
    if bits == 32 and not problem.b.row_major:
        yield t.tile_n % t.tile_k > 0, "with tf32, tile_n must be a multiple of tile_k"
    if bits == 32 and problem.b.row_major and not problem.a.row_major:
        yield (
            (t.tile_k != 32) | (t.tile_n % 32 > 0),
            "with tf32 in the NT layout, tile_k must be 32, and tile_n a multiple of it",
        )
