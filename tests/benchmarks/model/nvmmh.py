"""nvMatmulHeuristics, asked as PyTorch and CUTLASS ask it. It is optional, and only ever a peer."""

import functools
import importlib
import importlib.util
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gemmwise.backends.base import Backend
from gemmwise.backends.cuda.rules import MAX_STAGES
from gemmwise.backends.cutlass3.designs import derived_fields
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

NAME = "nvMatmulHeuristics"
INSTALL_HINT = f"{NAME} is not installed; pip install nvidia-matmul-heuristics==0.1.0.27"


def is_installed() -> bool:
    return importlib.util.find_spec(NAME) is not None


def question(
    problem: Problem, gpu: Gpu, count: int, target: str = "TRITON"
) -> Callable[[], list[Any]]:
    """A call of its `get`."""
    interface = _interface(gpu.number, target)
    layout = importlib.import_module(NAME).NvMatmulHeuristicsMatmulLayout[problem.layout]
    sizes = interface.makeNvMatmulHeuristicsProblem(
        problem.m, problem.n, problem.k, layout, problem.batch
    )
    return functools.partial(interface.get, sizes, count, precision=problem.precision)


def picks(problem: Problem, gpu: Gpu, backend: Backend, count: int) -> list[list[Config]]:
    """Each pick as the backend's configs that can run it. It knows no groups or custom GPUs."""
    if problem.groups or gpu.number is None:
        return []
    target, ways_to_run = "TRITON", _ways_to_run
    if backend.name == "cutlass3":
        target, ways_to_run = "CUTLASS3", _as_cutlass_runs
    kernels = (entry["kernel"] for entry in question(problem, gpu, count, target)())
    found = (ways_to_run(kernel, problem, gpu, backend) for kernel in kernels if kernel.warp_tile_m)
    return [ways for ways in found if ways]


def _ways_to_run(pick: Any, problem: Problem, gpu: Gpu, backend: Backend) -> list[Config]:
    """On every kernel, swapped or not, and with fewer stages where its own do not fit."""
    warps = (pick.cta_tile_m // pick.warp_tile_m) * (pick.cta_tile_n // pick.warp_tile_n)
    tile = (pick.cta_tile_m, pick.cta_tile_n, pick.cta_tile_k)
    ways = []
    for kernel, swap in itertools.product(backend.kernels, (False, True)):
        configs = [
            Config(kernel, *tile, stages, warps, pick.split_k, swap, pick.swizzle_factor)
            for stages in range(pick.stages, 0, -1)
        ]
        ways += _first_legal(configs, problem, gpu, backend)
    return ways


def _as_cutlass_runs(pick: Any, problem: Problem, gpu: Gpu, backend: Backend) -> list[Config]:
    """On Hopper, CUTLASS keeps a pick's tile, cluster, order and split, and fits the most stages.

    A pick names no schedule, so it gets the persistent one that suits its rows.
    """
    tile = pick.cta_tile_m, pick.cta_tile_n, pick.cta_tile_k
    kernel, split = ("pingpong", 1) if tile[0] % 128 else ("cooperative", pick.split_k)
    config = Config(
        kernel, *tile, stages=2, **derived_fields(kernel, tile, problem),
        split_k=split, split_k_kind="out_of_place" if split > 1 else "none",
        cluster_m=pick.cluster_m, cluster_n=pick.cluster_n,
        swizzle=1 << min(max(pick.swizzle_factor, 1).bit_length() - 1, 3),
        raster="along_n" if pick.cta_order else "along_m",
    )  # fmt: skip
    configs = [replace(config, stages=stages) for stages in range(MAX_STAGES, 1, -1)]
    return _first_legal(configs, problem, gpu, backend)


def _first_legal(
    configs: list[Config], problem: Problem, gpu: Gpu, backend: Backend
) -> list[Config]:
    illegal = backend.rejections(problem, gpu, configs)
    return [config for index, config in enumerate(configs) if index not in illegal][:1]


@functools.cache
def _interface(gpu_number: int, target: str) -> Any:
    peer = importlib.import_module(NAME)
    return peer.NvMatmulHeuristicsInterfaceEx(
        backend=peer.NvMatmulHeuristicsTarget[target],
        flags=peer.NvMatmulHeuristicsFlags.PERF_MODEL_BASED_AUTO_TUNING,
        gpu=peer.NvMatmulHeuristicsNvidiaGpu(gpu_number),
    )
