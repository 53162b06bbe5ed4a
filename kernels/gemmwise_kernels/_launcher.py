"""Running a plan, without the per-call work of Triton's just-in-time front end."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmwise.problem import Matrix, Problem
from gemmwise_kernels._binary import Binary, accumulator_type
from gemmwise_kernels._compile import Constants, compile_binary, kernel_of
from gemmwise_kernels._plan import Plan
from gemmwise_kernels._tensors import TORCH_DTYPES, Operands

INTERPRETED = bool(triton.knobs.runtime.interpret)

_Run = Callable[..., object]


class _Descriptor(NamedTuple):
    """What Triton's launcher reads of a TensorDescriptor, without the cost of its checks."""

    base: torch.Tensor
    shape: list[int]
    strides: list[int]
    padding: str = "zero"


class Launcher:
    """A plan bound to a device and to the operands' batch strides. It checks nothing."""

    def __init__(
        self, problem: Problem, plan: Plan, device: torch.device, batch_strides: dict[str, int]
    ) -> None:
        self._plan = plan
        self._device = device
        self._workspace_dtype = TORCH_DTYPES[accumulator_type(problem)]
        self._gemm = _loaded(plan.gemm, device)
        self._reduce = plan.reduce and _loaded(plan.reduce, device)

        def strides(operand: str) -> tuple[int, int]:
            return batch_strides[operand], getattr(problem, operand).ld

        def extents(operand: str) -> list[int]:
            matrix: Matrix = getattr(problem, operand)
            return [problem.matrix_count(operand), matrix.strided_extent, matrix.contiguous_extent]

        views = {
            operand: (Operands._fields.index(operand), extents(operand), [*strides(operand), 1])
            for operand in "abd"
        }
        self._sources = [(box, *views[operand]) for operand, box in plan.gemm.sources]
        left, right = (source.operand for source in plan.gemm.sources[:2])
        self._loop = (*strides(left), *strides(right), *plan.loop)
        self._schedule = (*strides("d"), *plan.schedule)

    def __call__(self, operands: Operands) -> None:
        plan = self._plan
        _, _, d, c, bias, scale_a, scale_b, offsets, alpha, beta = operands
        sources: list[Any] = []
        for box, index, extents, strides in self._sources:
            tensor: Any = operands[index]
            if box is None:
                sources.append(tensor)
            elif INTERPRETED:
                sources.append(TensorDescriptor(tensor, extents, strides, list(box)))
            else:
                sources.append(_Descriptor(tensor, extents, strides))
        workspace = None
        if self._reduce:
            workspace = torch.empty(
                plan.workspace_elements, dtype=self._workspace_dtype, device=self._device
            )
        shared = (workspace, c, bias, scale_a, scale_b, alpha, beta, *self._schedule)
        self._gemm((plan.ctas, 1, 1), *sources, offsets, *self._loop, *shared)
        if self._reduce:
            self._reduce(plan.reduce_grid, d, *plan.tile, *shared)


def run_on_its_device(launcher: Launcher, operands: Operands) -> None:
    index = operands.a.get_device()
    if index >= 0 and not (_thread.has_context and index == torch.cuda.current_device()):
        with torch.cuda.device(index):
            # Filling a TMA descriptor needs a current CUDA context, which a new thread lacks.
            torch.cuda.set_device(index)
            _thread.has_context = True
            launcher(operands)
    else:
        launcher(operands)


class _Thread(threading.local):
    has_context = False


_thread = _Thread()


def device_arch(device: torch.device) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


@functools.cache
def _loaded(binary: Binary, device: torch.device) -> _Run:
    if INTERPRETED:
        kernel, constants = kernel_of(binary), Constants(binary.spec)
        return lambda grid, *arguments: kernel[grid](*arguments, constants)

    compiled = compile_binary(binary, device_arch(device))
    with torch.cuda.device(device):
        run = compiled.run
    function, metadata, index = compiled.function, compiled.packed_metadata, device.index
    current_stream = triton.runtime.driver.active.get_current_stream

    def launch(grid: tuple[int, int, int], *arguments: object) -> None:
        # The Nones are Triton's three launch hooks, and the place of the constant `S`.
        run(*grid, current_stream(index), function, metadata, None, None, None, *arguments, None)

    return launch
