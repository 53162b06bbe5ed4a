"""What is particular to vLLM, as of 0.36."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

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
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.moe import MoeLayer
from gemmwise.types.problem import Problem

_HOPPER, _BLACKWELL, _THOR = 9, 10, 11


class VllmBackend(MoeBackend):
    name = "vllm"
    title = "vLLM"
    variable = "VLLM_TUNED_CONFIG_FOLDER"

    def default_config(self, layer: MoeLayer, tokens: int, gpu: Gpu) -> Config:
        dtype = layer_dtype(layer)
        if layer.scaling == "block":
            block = layer.cut_block or SCALE_BLOCK
            return tiled(
                16 if tokens <= 64 else 64,
                min(block, 64) if tokens <= 8 else block,
                block,
                1 if tokens <= 16 else 32,
                stages=4 if tokens <= 4 and block >= 64 else 3,
            )
        if dtype == "int4_w4a16":
            # vLLM goes below 16 rows for the smallest batches, which the instructions pad to 16.
            is_sparse = tokens * layer.top_k <= 6 * layer.experts
            rows = 16 if is_sparse or tokens <= 20 else 32 if tokens <= 40 else 64
            return tiled(rows, 32, 64, 1) if tokens == 1 else tiled(rows, 64, 32, 1)
        return tiled(
            16 if tokens <= 32 else 32 if tokens <= 96 else 64 if tokens <= 512 else 128,
            64 if tokens <= 64 else 128,
            128 if tokens <= 64 or dtype == "fp8_w8a8" else 64,
            16 if tokens // layer.experts > 128 else 1,
            warps=4 if tokens <= 128 else 8,
            stages=4 if tokens <= 32 else 3,
        )

    def files(
        self, layer: MoeLayer, device_name: str, up: Table, down: Table, triton_version: str | None
    ) -> dict[str, Table]:
        device = re.sub(r"[\s/\\]+", "_", device_name)
        device = "NVIDIA_H200" if "H200" in device.split("_") else device
        name = f"E={layer.experts},N={layer.intermediate},device_name={device}"
        if (dtype := layer_dtype(layer)) not in (None, "int8_w8a8"):
            name += f",dtype={dtype}"
        if layer.scaling == "block":
            block = layer.cut_block or SCALE_BLOCK
            name += f",block_shape=[{block},{block}]"
        if dtype in ("int4_w4a16", "int8_w8a16"):
            # The launcher for grouped weights passes an entry on as it is, and fails without this.
            up = {tokens: entry | {"SPLIT_K": 1} for tokens, entry in up.items()}
        # No `_down` file: vLLM heeds one only to switch on a TMA path, which is not modelled.
        return {f"{name}.json": up}

    def other_kernel(self, layer: MoeLayer, gpu: Gpu) -> str | None:
        dtype, family = layer_dtype(layer), gpu.arch // 10
        if dtype == "int4_w4a16":
            other = "Marlin for this layer"
        elif dtype == "int8_w8a16":
            other = "Marlin for a checkpoint of int8 weights"
        elif dtype == "int8_w8a8" or layer.cut_block or family < _HOPPER:
            return None
        elif layer.scaling == "block":
            if family == _THOR or (family == _HOPPER and layer.expert_parallel == 1):
                return None
            other = "FlashInfer or DeepGEMM for this layer"
        elif dtype:
            other = "FlashInfer or CUTLASS for most fp8 checkpoints"
        elif family == _THOR:
            return None
        else:
            other = "FlashInfer for this layer"
        return (
            f"vLLM prefers {other} on {gpu.name}, and then reads no table. To use its Triton "
            "kernel, serve with --moe-backend triton, and compare the two."
        )

    def notes(self, layer: MoeLayer, gpu: Gpu) -> Iterator[str]:
        if layer_dtype(layer) == "int8_w8a8":
            yield "vLLM names int8 tables as it does 16-bit ones, so keep them in separate folders."
        if layer.scaling == "block" and layer.cut_block:
            yield (
                "This table is for an fp8 checkpoint. If vLLM quantises a 16-bit one itself, it "
                f"pads the width to a multiple of {SCALE_BLOCK}, and looks for another file."
            )

    def completed(
        self, layer: MoeLayer, tokens: int, gpu: Gpu, entry: Mapping[str, Any]
    ) -> dict[str, Any]:
        if layer_dtype(layer) != "int4_w4a16":
            return super().completed(layer, tokens, gpu, {**entry, "SPLIT_K": 1})
        if "SPLIT_K" not in entry:
            raise InputError("SPLIT_K", "is missing, and vLLM's kernel for int4 needs it; give 1")
        if not entry.keys() >= {"BLOCK_SIZE_N", "BLOCK_SIZE_K"}:
            default = self.default_config(layer, tokens, gpu)
            entry = {**entry, "BLOCK_SIZE_N": default.tile_n, "BLOCK_SIZE_K": default.tile_k}
        return super().completed(layer, tokens, gpu, entry)

    def narrows_k_tile(self, problem: Problem) -> bool:
        return problem.rescales_sums

    def skips_sort(self, problem: Problem) -> bool:
        return problem.is_sparsely_routed and not problem.types.is_weight_only

    def tma_use(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> TmaUse:
        may = problem.rescales_sums and gpu.arch // 10 in (_HOPPER, _BLACKWELL)
        divides = (problem.n % table.tile_n == 0) & (problem.k % table.tile_k == 0)
        return TmaUse(np.zeros_like(divides), divides & may)

    def space(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        if not (problem.rescales_sums and self.skips_sort(problem)):
            return TUNERS_SPACE
        short = TUNERS_SPACE.take(TUNERS_SPACE.tile_m == 16)
        short.tile_m[:] = 8
        return ConfigTable(KERNELS, np.hstack([TUNERS_SPACE.values, short.values]))
