"""Running a plan, with everything worked out that does not depend on the tensors' addresses."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from gemmwise.types.problem import Problem
from gemmwise_kernels.triton.binary import accumulator_type
from gemmwise_kernels.triton.loading import load
from gemmwise_kernels.triton.plan import Plan
from gemmwise_kernels.triton.storage import stored
from gemmwise_kernels.triton.tensors import TORCH_DTYPES, Operands, allocator


class _Thread(threading.local):
    has_context = False


_thread = _Thread()


def in_context(index: int | None, run: Callable[..., None], *arguments: object) -> None:
    """Filling a TMA descriptor needs the device's CUDA context, which a new thread lacks."""
    if index is None or (_thread.has_context and index == torch._C._cuda_getDevice()):
        return run(*arguments)
    with torch.cuda.device(index):
        torch.cuda.set_device(index)
        _thread.has_context = True
        return run(*arguments)


def _strides(scales: torch.Tensor | None) -> tuple[int, ...]:
    """Between batches, rows and columns."""
    return (0, 0, 0) if scales is None else (0, *scales.stride())[-3:]


class Launcher:
    """A plan bound to the device and the strides of some operands. It checks nothing.

    A call takes only addresses from its tensors, so they may be other views of such memory.
    """

    def __init__(
        self, problem: Problem, plan: Plan, like: Operands, batch_strides: dict[str, int]
    ) -> None:
        self._plan, device = plan, like.d.device
        self._device_index = device.index if device.type == "cuda" else None
        partial_sums = TORCH_DTYPES[accumulator_type(problem)]
        self.new_workspace = allocator((plan.workspace_elements,), partial_sums, device)
        self._gemm, describers = load(plan.gemm, device)
        self._reduce = load(plan.reduce, device).run if plan.reduce else None

        def strides(operand: str) -> tuple[int, int]:
            return batch_strides[operand], stored(problem, operand).ld

        def extents(operand: str) -> list[int]:
            matrix = stored(problem, operand)
            return [problem.matrix_count(operand), matrix.strided_extent, matrix.contiguous_extent]

        views = {
            operand: (Operands._fields.index(operand), extents(operand), [*strides(operand), 1])
            for operand in "abd"
        }
        remaining = iter(describers)
        self._sources = [
            (next(remaining) if box else None, *views[operand])
            for operand, box in plan.gemm.sources
        ]
        left, right = (source.operand for source in plan.gemm.sources[:2])
        blocks = (like.scale_a, like.scale_b) if problem.has_block_scales else (None, None)
        of_a, of_b = map(_strides, blocks)
        self._loop = (*of_a, *of_b, *strides(left), *strides(right), *plan.loop)
        self._schedule = (*strides("d"), *plan.schedule)

    def __call__(self, operands: Operands, workspace: torch.Tensor | None = None) -> None:
        in_context(self._device_index, self._enqueue, operands, workspace)

    def _enqueue(self, operands: Operands, workspace: torch.Tensor | None) -> None:
        plan = self._plan
        a, b, d, c, bias, scale_a, scale_b, offsets, alpha, beta, zero_points = operands
        tensors = (a, b, d)
        # Given an address, the launcher does not ask the driver about it.
        pointers: Any = tensors
        if self._device_index is not None:
            pointers = (a.data_ptr(), b.data_ptr(), d.data_ptr())
        sources: list[object] = []
        for describe, index, extents, strides in self._sources:
            if describe:
                sources += describe(tensors[index], extents, strides)
            else:
                sources.append(pointers[index])
        if workspace is None and self._reduce:
            workspace = self.new_workspace()
        shared = (workspace, c, bias, scale_a, scale_b, alpha, beta, *self._schedule)
        self._gemm((plan.ctas, 1, 1), *sources, offsets, zero_points, *self._loop, *shared)
        if self._reduce:
            self._reduce(plan.reduce_grid, pointers[2], *plan.tile, *shared)
