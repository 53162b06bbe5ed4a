"""A problem as a fusion, and a config as nvFuser's parameters and back."""

import dataclasses
import functools
import importlib
import math
import os
import sys
from typing import Any

import torch

from gemmwise.backends.base import WARPS_PER_GROUP
from gemmwise.backends.nvfuser.faults import safely_stores_by_tma
from gemmwise.backends.nvfuser.overrides import MATRIX_SIDE, PERSISTENT
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem

_MODULE = "nvfuser_direct"
_PLUGIN = "NVFUSER_MATMUL_HEURISTIC_PLUGIN"


@functools.cache
def nvfuser() -> Any:
    """Its bindings, without a plug-in, so that its heuristic gives its own choice."""
    if _MODULE in sys.modules and os.environ.get(_PLUGIN):
        raise GemmwiseError(f"nvFuser has loaded a plug-in; unset {_PLUGIN} to measure")
    os.environ.pop(_PLUGIN, None)
    os.environ["NVFUSER_ENABLE"] = "fuse_matmul"
    try:
        module = importlib.import_module(_MODULE)
    except ImportError as error:
        raise GemmwiseError(
            f"cannot import nvFuser ({error}); install version 0.2.36, built for this torch"
        ) from None
    if not hasattr(module, "MatmulParams"):
        raise GemmwiseError("this nvFuser takes no matmul parameters from Python; install 0.2.36")
    return module


def define(nv: Any, problem: Problem) -> Any:
    """A FusionDefinition. Its sizes are left open, so that one kernel serves many problems."""
    batches, matrices = [2] * (problem.batch > 1), (problem.a, problem.b)
    dtype = nv.DataType.Half if problem.a.dtype.name == "fp16" else nv.DataType.BFloat16
    with nv.FusionDefinition() as definition:
        orders = ([*batches, *((1, 0) if each.row_major else (0, 1))] for each in matrices)
        operands = [
            definition.define_tensor([-1] * len(order), True, dtype, stride_order=order)
            for order in orders
        ]
        definition.add_output(definition.ops.matmul(*operands))
    return definition


def own_params(problem: Problem, inputs: list[torch.Tensor]) -> Any:
    nv = nvfuser()
    fusion = define(nv, problem).fusion
    return nv.schedule.compute_heuristics(fusion, nv.SchedulerType.matmul, inputs)


def config_of(params: Any) -> Config:
    """With the stages that were left after a short K."""
    tile, warp = params.tile_sizes.cta_tile, params.tile_sizes.warp_tile
    is_persistent = params.tiling_strategy.name == "distribute_tiles_across_sms"
    return Config(
        PERSISTENT if is_persistent else "hopper", tile.m, tile.n, tile.k,
        stages=params.circular_buffer_options.smem_circular_buffer_stage,
        warps=tile.m // warp.m * (tile.n // warp.n) * WARPS_PER_GROUP,
        split_k=params.splitk_factor, swizzle=params.grid_traversal_factor[0],
        warp_m=warp.m, warp_n=warp.n, warp_k=warp.k,
        instr_m=params.mma_macro.m, instr_n=params.mma_macro.n, instr_k=params.mma_macro.k,
        cluster_m=params.cluster_dims.m, cluster_n=params.cluster_dims.n,
        raster="along_m" if params.cta_order.name == "column_major" else "along_n",
        split_k_kind="in_place" if params.splitk_factor > 1 else "none",
    )  # fmt: skip


def apply(params: Any, c: Config, problem: Problem, gpu: Gpu) -> None:
    """Overwrite nvFuser's own parameters, and derive from them what it would after a plug-in.

    A split never stores by TMA here, since nvFuser's would race.
    """
    assert c.warp_n
    nv, stages = nvfuser(), _filled_stages(c, problem, gpu)
    tiles = nv.GemmTile(c.tile_m, c.tile_n, c.tile_k), nv.GemmTile(c.warp_m, c.warp_n, c.warp_k)
    params.tile_sizes = nv.MatMulTileOptions(*tiles)
    macro = nv.MmaMacroEncode(nv.MmaMacroArch.hopper, c.instr_m, c.instr_n, c.instr_k)
    params.mma_macro = macro.mma_macro()
    params.cluster_dims = nv.ClusterDims(c.cluster_m, c.cluster_n)
    params.splitk_factor, params.grid_traversal_factor = c.split_k, (c.swizzle, 1)
    orders, tilings = nv.MatmulTileRasterizationOrder, nv.MatmulTilingStrategy
    params.cta_order = orders.column_major if c.raster == "along_m" else orders.row_major
    params.tiling_strategy = (
        tilings.distribute_tiles_across_sms if c.kernel == PERSISTENT else tilings.one_tile_per_cta
    )

    params.circular_buffer_options = nv.CircularBufferOptions(stages > 1, False, stages, 1)
    bufferings = nv.MatmulCircularBufferingStrategy
    params.circular_buffering_strategy = (
        bufferings.warp_specialized if stages > 1 else bufferings.pipelined
    )
    by_tma = safely_stores_by_tma(c.split_k, c.tile_n, c.warp_n)
    params.use_smem_epilogue = params.promote_prologue_smem_reuse = by_tma
    is_whole = problem.m % MATRIX_SIDE == problem.n % MATRIX_SIDE == 0
    params.use_ldst_matrix = not by_tma or (is_whole and c.warp_n >= MATRIX_SIDE)


def _filled_stages(c: Config, problem: Problem, gpu: Gpu) -> int:
    steps = math.ceil(math.ceil(problem.k / c.split_k) / c.tile_k)
    if c.kernel == PERSISTENT:  # nvFuser does not count the batch.
        tiles = math.ceil(problem.m / c.tile_m) * math.ceil(problem.n / c.tile_n)
        steps *= math.ceil(tiles / gpu.sms)
    return min(c.stages, steps)


@dataclasses.dataclass(frozen=True)
class Kernel:
    fusion: Any
    """Held in case the executor refers to it."""
    executor: Any
    launch_params: Any
    compile_params: Any

    @classmethod
    def compile(cls, problem: Problem, params: Any, inputs: list[torch.Tensor]) -> "Kernel":
        nv = nvfuser()
        fusion = define(nv, problem).fusion
        nv.schedule.schedule(fusion, nv.SchedulerType.matmul, params)
        executor = nv.KernelExecutor()
        executor.compile(fusion, inputs, params.lparams, params.cparams, params.scheduler_type)
        return cls(fusion, executor, params.lparams, params.cparams)

    def run(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        output: torch.Tensor = self.executor.run(inputs, self.launch_params, self.compile_params)[0]
        return output
