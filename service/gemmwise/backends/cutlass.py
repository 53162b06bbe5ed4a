"""The `cutlass` backend: CUTLASS 2.x's GemmUniversal, with the instructions of Ampere and Ada."""

from collections.abc import Iterator

import numpy as np

from gemmwise.backends.base import Instruction
from gemmwise.backends.cuda.backend import CudaBackend, Refusal
from gemmwise.backends.cuda.kernels import (
    MULTISTAGE,
    SIMT,
    Design,
    Shape,
    warp_instruction,
    warp_shapes,
)
from gemmwise.backends.cuda.rules import Rule, is_among
from gemmwise.backends.table import (
    ALONG_M,
    IN_PLACE,
    OUT_OF_PLACE,
    STREAM_K,
    UNSPLIT,
    ConfigTable,
)
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem

_KINDS = (IN_PLACE, OUT_OF_PLACE, STREAM_K)
_INPUTS = ("HHS", "HHH", "TTS", "SSF", "SSS", "DDD", "BBI", "QQS", "QRS", "RQS", "RRS")


class CutlassBackend(CudaBackend):
    name = "cutlass"
    designs = {"multistage": MULTISTAGE, "simt": SIMT}  # noqa: RUF012
    splits = dict.fromkeys(designs, _KINDS)
    rasters = (ALONG_M,)
    most_stages = 6

    def refusals(self, problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
        types = problem.types
        yield (
            "precision",
            types.a.letter + types.b.letter + types.compute.letter not in _INPUTS,
            f"the cutlass backend has no kernel for {types}; it runs bf16, fp16, tf32, fp32, fp64, "
            "int8 and fp8, and the generic backend estimates the rest",
        )
        yield "groups", problem.groups, "CUTLASS has other kernels for them; use generic or triton"
        if types.a.bits == 8:
            is_tn = problem.a.row_major and not problem.b.row_major
            yield "layout", not is_tn, "CUTLASS 2.x takes 8-bit inputs only as TN; give that"

    def shapes(self, problem: Problem, gpu: Gpu) -> Iterator[Shape]:
        instr = warp_instruction(problem)
        is_simt = instr == (1, 1, 1)
        return warp_shapes("simt" if is_simt else "multistage", problem, instr, sliced=not is_simt)

    def rules(self, problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
        g = t.geometry
        yield (
            (d.instruction == Instruction.MMA_SYNC) & (g.instr_n != 8),
            "instr_n must be 8",
        )
        yield g.warp_k // g.instr_k % 2 > 0, "warp_k must be an even multiple of instr_k"
        yield (
            np.bitwise_count(t.tile_m * t.tile_n * t.tile_k) > 1,
            "the tile's sides must be powers of two",
        )
        yield ~is_among(t.swizzle, 1, 2, 4, 8), "swizzle must be 1, 2, 4 or 8"

    def size_rules(self, problem: Problem, t: ConfigTable) -> Iterator[Rule]:
        if problem.batch > 1:
            yield (
                t.geometry.split_k_kind != UNSPLIT,
                "CUTLASS 2.x uses one axis of the grid for both batches and splits; do not split",
            )
