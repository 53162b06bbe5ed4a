"""What is particular to SGLang, as of 1.0."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gemmwise.backends.base import Rule
from gemmwise.backends.moe.backend import (
    KERNELS,
    TUNERS_SPACE,
    MoeBackend,
    Table,
    layer_dtype,
    tiled,
)
from gemmwise.backends.moe.resources import TmaUse
from gemmwise.backends.table import ConfigTable
from gemmwise.backends.triton.blocks import SCALE_BLOCK
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.checks import shown
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.moe import MoeLayer
from gemmwise.types.problem import Problem

PINNED_TRITON = "3.9.0"
"""What SGLang installs, through torch. Under another it finds the tables too, with a warning."""
_TMA_ALIGNMENT = 16


class SglangBackend(MoeBackend):
    name = "sglang"
    title = "SGLang"
    variable = "SGLANG_MOE_CONFIG_DIR"
    resembles = "vllm"
    kernels = KERNELS
    replaced_folder = "srt/layers/moe/moe_runner/triton_utils"
    slices_parallel_experts = True
    fuses_shared_expert = True
    tunes_down = True
    zeroes_remote_rows = True

    def default_config(self, layer: MoeLayer, tokens: int, gpu: Gpu) -> Config:
        is_small = tokens <= layer.experts
        if layer.scaling == "block":
            return tiled(64, layer.cut_block or SCALE_BLOCK, SCALE_BLOCK, 32)
        if layer_dtype(layer) != "fp8_w8a8":
            return tiled(16, 32, 64, 1) if is_small else tiled(64, 64, 32, 8)
        if gpu.smem_per_block_kib < 128:
            return tiled(32, 64, 256, 1, 4, 4) if is_small else tiled(64, 128, 256, 64, 4, 2)
        return tiled(64, 128, 128, 1, 4, 4) if is_small else tiled(128, 256, 128, 32, 8, 4)

    def files(
        self, layer: MoeLayer, device_name: str, up: Table, down: Table, triton_version: str | None
    ) -> dict[str, Table]:
        dtype, device = layer_dtype(layer), re.sub(r"[ /\\]", "_", device_name)
        # It counts the bytes of packed weights.
        width = layer.intermediate // 2 if dtype == "int4_w4a16" else layer.intermediate
        name = f"E={layer.experts},N={width},device_name={device}"
        if dtype:
            name += f",dtype={dtype}"
        if layer.scaling == "block":
            name += f",block_shape=[{layer.cut_block or SCALE_BLOCK}, {SCALE_BLOCK}]"
        if layer.scaling == "row" and dtype != "int8_w8a16":
            name += ",per_channel_quant=True"
        path = f"configs/{_folder(triton_version or PINNED_TRITON)}/{name}"
        return {f"{path}.json": up, f"{path}_down.json": down}

    def other_kernel(self, layer: MoeLayer, gpu: Gpu) -> str | None:
        if layer_dtype(layer) in ("int4_w4a16", "int8_w8a16"):
            return (
                "SGLang mostly prefers Marlin for such weights, and then reads no table. To use "
                "its Triton kernel, serve a GPTQ or AWQ checkpoint with --quantization moe_wna16, "
                "or a compressed-tensors one of int4 with --moe-runner-backend triton, and compare "
                "the two."
            )
        if gpu.architecture.tensor_memory_columns:
            return (
                f"SGLang prefers FlashInfer for many models on {gpu.name}, and then reads no "
                "table. To use its Triton kernel, serve with --moe-runner-backend triton, and "
                "compare the two."
            )
        return None

    def notes(self, layer: MoeLayer, gpu: Gpu) -> Iterator[str]:
        yield (
            f"{self.variable} hides SGLang's own tables. If the server runs other layers of "
            "experts, such as a draft model's, the folder needs tables for those too."
        )
        if layer.expert_parallel > 1:
            yield "With --moe-a2a-backend deepep, SGLang runs DeepGEMM and reads no table."

    def completed(
        self, layer: MoeLayer, tokens: int, gpu: Gpu, entry: Mapping[str, Any]
    ) -> dict[str, Any]:
        if "SPLIT_K" in entry:
            raise InputError("SPLIT_K", "is vLLM's, and SGLang's kernel fails on it; remove it")
        return super().completed(layer, tokens, gpu, entry)

    def scale_block(self, problem: Problem) -> tuple[int | None, int | None]:
        lines, depth = super().scale_block(problem)
        if not problem.rescales_sums:
            return lines, depth
        # It cuts blocks only along the width, which is the second GEMM's depth.
        return (SCALE_BLOCK, depth) if problem.k % SCALE_BLOCK else (lines, SCALE_BLOCK)

    def narrows_k_tile(self, problem: Problem) -> bool:
        return problem.rescales_sums and self.scale_block(problem)[1] != SCALE_BLOCK

    def tma_use(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> TmaUse:
        """For the second GEMM, the first leaves its rows sorted, so that none need gathering."""
        is_set = table.is_kernel("tma")
        return TmaUse(is_set & ((problem.routed_top_k or 1) == 1), is_set)

    def space(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        # No shipped table tries TMA on cut blocks, for which other kernels quantise the rows.
        if problem.scale_block or not _takes_tma(problem, gpu):
            return TUNERS_SPACE
        values = np.tile(TUNERS_SPACE.values, len(KERNELS))
        values[0] = np.repeat(range(len(KERNELS)), len(TUNERS_SPACE))
        return ConfigTable(KERNELS, values)

    def _rules(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Iterator[Rule]:
        yield from super()._rules(problem, gpu, table)
        yield (
            table.is_kernel("tma") & (not _takes_tma(problem, gpu)),
            "Gemmwise covers USE_TMA only on GPUs that have TMA, for 16-bit or block fp8 rows of "
            f"a multiple of {_TMA_ALIGNMENT} bytes; remove it",
        )
        yield (
            table.is_kernel("tma") & (np.max([table.tile_m, table.tile_n, table.tile_k], 0) > 256),
            "Gemmwise covers USE_TMA only for block sizes of up to 256",
        )


def _takes_tma(problem: Problem, gpu: Gpu) -> bool:
    """With other scales, the kernel for the second GEMM does not compile."""
    is_known = problem.rescales_sums or problem.b.dtype.bits == 16
    return is_known and gpu.architecture.has_tma and problem.b.pitch_alignment >= _TMA_ALIGNMENT


def _folder(triton_version: str) -> str:
    # SGLang fails on any folder whose name has more than numbers.
    if not (found := re.match(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", triton_version, re.ASCII)):
        raise InputError("triton_version", f"got {shown(triton_version)}; give one such as 3.9.0")
    return "triton_" + "_".join(found.groups("0"))
