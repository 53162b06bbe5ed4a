"""The problems and configs that CUTLASS's generator lets through and its builders compile."""

from collections.abc import Iterator

import numpy as np

from gemmwise.backends import cutlass
from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES, Refusal, Rule
from gemmwise.backends.cuda.kernels import Design, instruction_depth, is_fp4
from gemmwise.backends.cuda.resources import SCALE_ROWS, stored_part
from gemmwise.backends.cuda.rules import is_among
from gemmwise.backends.cutlass3.designs import SM120_WARP_ROWS
from gemmwise.backends.problems import narrowest_load
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_INPUTS = ("HHS", "HHH", "TTS", "SSF", "BBI", "QQS", "QRS", "RQS", "RRS", "OOS")


def refusals(problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
    types, wide = problem.types, gpu.architecture.wide_instruction
    instead = f"use the {'cutlass' if cutlass.has_kernel(types) else 'generic'} backend"
    yield (
        "gpu",
        not gpu.architecture.has_tma,
        f"the cutlass3 backend is for Hopper and Blackwell, but {gpu.name} is sm{gpu.arch}; "
        + instead,
    )
    cause = _missing_precision(problem, gpu)
    yield "precision", cause, f"the cutlass3 backend has no kernel for {types}: {cause}; {instead}"
    yield "groups", problem.groups, "CUTLASS has other kernels for them; use generic or triton"
    if is_fp4(problem) or (wide != Instruction.TCGEN05 and types.a.bits == 8):
        is_tn = problem.a.row_major and not problem.b.row_major
        reason = f"{gpu.name} takes {types.a.bits}-bit inputs only as TN; give that"
        yield "layout", not is_tn, reason
    least = MIN_ASYNC_COPY_BYTES if wide == Instruction.WGMMA else 16
    yield (
        "problem",
        narrowest_load(problem) < least,
        f"on {gpu.name}, cutlass3 needs lda, ldb and the lengths of A's and B's lines to be "
        f"multiples of {least} bytes; "
        + ("pad to multiples of 32" if is_fp4(problem) else f"pad them, or {instead}"),
    )


def _missing_precision(problem: Problem, gpu: Gpu) -> str | None:
    types, arch = problem.types, gpu.architecture
    wide, name = arch.wide_instruction, types.multiplied.name
    letters = cutlass.input_letters(types)
    if wide is None and not (types.is_fp8 or is_fp4(problem)):
        return f"on {gpu.name} it multiplies only fp8 and fp4"
    if wide and (name in arch.wide_instruction_lacks or types.multiplied.bits >= 64):
        return f"{gpu.name}'s {wide.name.lower()} does not multiply {name}"
    if letters in _INPUTS:
        return None
    if letters == "SSS":
        return "it multiplies fp32 inputs only as tf32 (SFS)"
    if types.a != types.b:
        return f"it does not mix {types.a.name} with {types.b.name}"
    return f"it does not sum {types.a.name} in {types.compute.name}"


def scheduler_rules(t: ConfigTable) -> Iterator[Rule]:
    g = t.geometry
    yield ~is_among(t.swizzle, 1, 2, 4, 8), "swizzle must be 1, 2, 4 or 8"
    yield (
        np.bitwise_count(g.cluster_m * g.cluster_n) > 1,
        "cluster_m and cluster_n must be powers of two",
    )


def sm100_rules(problem: Problem, t: ConfigTable, d: Design) -> Iterator[Rule]:
    if is_fp4(problem):
        g = t.geometry
        yield (
            (t.tile_m != SCALE_ROWS) | (t.tile_n % 64 > 0),
            f"with fp4, tile_m must be {SCALE_ROWS}, and tile_n 64, 128, 192 or 256",
        )
        yield ~is_among(t.tile_k, 64, 128, 256), "with fp4, tile_k must be 64, 128 or 256"
        yield (
            np.maximum(g.cluster_m, g.cluster_n) > 4,
            "fp4's scale factors are multicast to at most 4 CTAs; give a cluster within 4x4",
        )
    _, columns = stored_part(problem, t, d)
    yield (
        (t.tile_n < 32) | (t.tile_n % np.minimum(columns, t.tile_n) > 0),
        "the epilogue's parts must divide tile_n; give 32, or a multiple of 64",
    )


def sm120_rules(problem: Problem, t: ConfigTable) -> Iterator[Rule]:
    g, depth = t.geometry, instruction_depth(problem)
    if is_fp4(problem):
        yield (
            (t.tile_m % SCALE_ROWS + t.tile_n % SCALE_ROWS + t.tile_k % 128) > 0,
            "with fp4, each side of the tile must be 128 or 256",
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
    if bits == 32 and not problem.b.row_major:
        yield t.tile_n % t.tile_k > 0, "with tf32, tile_n must be a multiple of tile_k"
    if bits == 32 and problem.b.row_major and not problem.a.row_major:
        yield (
            (t.tile_k != 32) | (t.tile_n % 32 > 0),
            "with tf32 in the NT layout, tile_k must be 32, and tile_n a multiple of it",
        )
