"""What a call of `matmul` costs the host, beside a bare Triton launch and torch's own matmul."""

import statistics
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl

from gemmwise.types.problem import Problem
from gemmwise_kernels.dispatch.launch import new_output
from gemmwise_kernels.dispatch.matmul import matmul
from gemmwise_kernels.measuring.check import random_inputs
from gemmwise_kernels.triton.device_info import cuda_device

# Few enough that the GPU's queue never fills and makes the host wait.
_CALLS = 200
_ROUNDS = 25


@triton.jit
def do_nothing(
    a, b, d, m, n, k, a_row, a_column, b_row, b_column, d_row, d_column,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    """The arguments of a textbook GEMM: what a bare Triton launch costs the host."""


def host_seconds(problem: Problem) -> dict[str, float]:
    """The median time of one call of each, from interleaved rounds."""
    a, b, d = random_inputs(problem, new_output(problem, cuda_device()))[:3]
    sizes = (problem.m, problem.n, problem.k, *a.stride(), *b.stride(), *d.stride())
    calls: dict[str, Callable[[], object]] = {
        "matmul": lambda: matmul(a, b),
        "ours": lambda: matmul(a, b, allow_cublas=False),
        "triton": lambda: do_nothing[(1,)](a, b, d, *sizes, 64, 64, 64, num_warps=4, num_stages=3),
        "torch": lambda: torch.mm(a, b),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_CALLS):
                call()
            times[name].append((time.perf_counter() - start) / _CALLS)
    return {name: statistics.median(rounds) for name, rounds in times.items()}
