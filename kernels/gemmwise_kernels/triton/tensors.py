"""The tensors of a GEMM, and the shapes and strides that a problem implies for them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from gemmwise.types.problem import Matrix, Problem

TORCH_DTYPES = {
    "fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64,
    "int8": torch.int8, "int32": torch.int32,
    "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2,
}  # fmt: skip


class Operands(NamedTuple):
    a: torch.Tensor
    b: torch.Tensor
    d: torch.Tensor
    c: torch.Tensor | None = None
    bias: torch.Tensor | None = None
    scale_a: torch.Tensor | None = None
    scale_b: torch.Tensor | None = None
    offsets: torch.Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0


def allocator(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    """Makes empty contiguous tensors as Inductor does, in a fraction of torch.empty's time."""
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    index = device.index if device.type == "cuda" else None
    on_current_device = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

    def allocate() -> torch.Tensor:
        if index is not None and index == torch._C._cuda_getDevice():
            tensor: torch.Tensor = on_current_device(shape, strides, dtype)
            return tensor
        return torch.empty(shape, dtype=dtype, device=device)

    return allocate


def dense_batch_strides(problem: Problem) -> dict[str, int]:
    matrices: dict[str, Matrix] = {"a": problem.a, "b": problem.b, "d": problem.d}
    return {name: matrix.ld * matrix.strided_extent for name, matrix in matrices.items()}


def storage_elements(problem: Problem, operand: str) -> int:
    return problem.matrix_count(operand) * dense_batch_strides(problem)[operand]


def shape_of(problem: Problem, operand: str) -> tuple[int, ...]:
    """3-d if the operand is batched or has a matrix for each group."""
    matrix: Matrix = getattr(problem, operand)
    if problem.batch > 1 or problem.is_per_group(operand):
        return problem.matrix_count(operand), matrix.rows, matrix.columns
    return matrix.rows, matrix.columns


def view_as(problem: Problem, operand: str, storage: torch.Tensor) -> torch.Tensor:
    matrix: Matrix = getattr(problem, operand)
    shape = shape_of(problem, operand)
    strides = (matrix.ld, 1) if matrix.row_major else (1, matrix.ld)
    return storage.as_strided(
        shape, (dense_batch_strides(problem)[operand], *strides)[-len(shape) :]
    )


def scale_elements(problem: Problem, operand: str) -> int:
    """How many scales `a` or `b` takes: 0, 1, or one for each of its rows of the product."""
    matrix, axis = (problem.a, "m") if operand == "a" else (problem.b, "n")
    is_shared = matrix.quantisation.lines is None or problem.group_axis == axis
    sets = 1 if is_shared else len(problem.groups or ()) or problem.batch
    return sets * matrix.quantisation.scale_count(getattr(problem, axis), problem.k)
