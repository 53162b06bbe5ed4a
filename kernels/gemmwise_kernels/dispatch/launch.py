"""Running a given config on the caller's tensors."""

import torch

from gemmwise.backends.base import Backend, refuse
from gemmwise.backends.hopper import HopperBackend
from gemmwise.backends.problems import access_bytes
from gemmwise.backends.triton.legality import check_kernels_exist
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.arguments import ConfigLike, as_config
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Matrix, Problem
from gemmwise_kernels.hopper.launcher import HopperLauncher
from gemmwise_kernels.triton.device_info import gpu_for
from gemmwise_kernels.triton.handover import Run
from gemmwise_kernels.triton.launcher import Launcher
from gemmwise_kernels.triton.loading import INTERPRETED
from gemmwise_kernels.triton.packing import PackedWeights, parts_of
from gemmwise_kernels.triton.plan import BACKEND, make_plans
from gemmwise_kernels.triton.storage import stored
from gemmwise_kernels.triton.tensors import (
    TORCH_DTYPES,
    Operands,
    block_scale_fault,
    block_scale_shape,
    dense_batch_strides,
    scale_elements,
    shape_of,
    storage_elements,
    view_as,
)

HOPPER = HopperBackend()


def launch(
    problem: Problem,
    config: ConfigLike,
    a: torch.Tensor,
    b: torch.Tensor | PackedWeights,
    out: torch.Tensor | None = None,
    *,
    c: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> torch.Tensor:
    """Compute `activation(alpha * scales * (a @ b) + bias + beta * c)` with any legal config.

    The tensors must have the problem's shapes, types and layout: `a` is [m, k] and `b` is [k, n],
    so pass `w.T` for the TN layout. Raises InputError, naming the tensor, if one does not.
    """
    check_device(a)
    if out is None:
        out = new_output(problem, a.device)
    b, scale_b, zero_points = parts_of(b, scale_b)
    operands = Operands(
        a, b, out, c, bias, scale_a, scale_b, offsets, float(alpha), float(beta), zero_points
    )
    checked_launcher(problem, as_config(config), operands)(operands)
    return out


def check_device(a: torch.Tensor) -> None:
    if not (a.is_cuda or INTERPRETED):
        raise InputError("a", f"is on {a.device}; move the tensors to a CUDA GPU")


def new_output(problem: Problem, device: torch.device) -> torch.Tensor:
    dtype = TORCH_DTYPES[problem.d.dtype.name]
    storage = torch.empty(storage_elements(problem, "d"), dtype=dtype, device=device)
    return view_as(problem, "d", storage)


def required_alignment(problem: Problem, operand: str) -> int:
    """The bytes that must divide a matrix's address and batch stride, whatever the config."""
    matrix: Matrix = getattr(problem, operand)
    return 16 if matrix.pitch_alignment >= 16 else access_bytes(problem, operand)


def checked_launcher(problem: Problem, config: Config, operands: Operands) -> Run:
    """The config's kernel says which backend it is of."""
    gpu = gpu_for(problem, operands.a.device)
    if config.kernel not in HOPPER.kernels:
        return triton_launcher(problem, gpu, config, operands)
    refuse(HOPPER.refusals(problem, gpu))
    _check_config(HOPPER, problem, gpu, config)
    check_operands(problem, operands)
    if not operands.a.is_cuda:
        raise InputError("config", "is for the hopper kernel, which no interpreter can run")
    return HopperLauncher(problem, config, operands)


def triton_launcher(problem: Problem, gpu: Gpu, config: Config, operands: Operands) -> Launcher:
    check_kernels_exist(problem, gpu)
    _check_config(BACKEND, problem, gpu, config)
    strides = check_operands(problem, operands)
    (plan,) = make_plans(problem, gpu, [config], alpha=operands.alpha != 1)
    return Launcher(problem, plan, operands, strides)


def _check_config(backend: Backend, problem: Problem, gpu: Gpu, config: Config) -> None:
    if reason := backend.rejections(problem, gpu, [config]).get(0):
        raise InputError("config", reason)


def check_operands(problem: Problem, operands: Operands) -> dict[str, int]:
    """Return the matrices' batch strides."""
    device = operands.a.device
    strides = {
        operand: _check_matrix(problem, operand, name, tensor, device)
        for operand, name, tensor in zip("abd", ("a", "b", "out"), operands[:3], strict=True)
    }
    if strides["d"] == 0:
        raise InputError("out", "has batch stride 0, so its matrices would overwrite each other")
    _check_extras(problem, operands, strides["d"])
    return strides


def _check_matrix(
    problem: Problem, operand: str, name: str, tensor: torch.Tensor, device: torch.device
) -> int:
    """Return the tensor's batch stride."""
    matrix = stored(problem, operand)
    _check_tensor(name, tensor, TORCH_DTYPES[matrix.dtype.name], device)
    if tensor.shape != (shape := shape_of(problem, operand)):
        raise InputError(name, f"has shape {tuple(tensor.shape)}, but the problem needs {shape}")
    wanted = (matrix.ld, 1) if matrix.row_major else (1, matrix.ld)
    axes = zip(shape[-2:], tensor.stride()[-2:], wanted, strict=True)
    if any(size > 1 and stride != want for size, stride, want in axes):
        raise InputError(
            name,
            f"has strides {tensor.stride()[-2:]}, but layout {problem.layout} with "
            f"ld{operand} {matrix.ld} needs {wanted}",
        )
    is_batched = problem.matrix_count(operand) > 1
    batch_stride = tensor.stride(0) if is_batched else dense_batch_strides(problem)[operand]
    alignment = required_alignment(problem, operand)
    if tensor.data_ptr() % alignment or batch_stride * tensor.element_size() % alignment:
        raise InputError(name, f"must start each matrix at a multiple of {alignment} bytes")
    return batch_stride


def _check_extras(problem: Problem, operands: Operands, d_batch_stride: int) -> None:
    device, dtype = operands.d.device, operands.d.dtype
    if (operands.c is not None) != problem.beta:
        raise InputError("c", "must be given if, and only if, the problem has beta")
    if operands.c is not None and (
        _check_matrix(problem, "d", "c", operands.c, device) != d_batch_stride
    ):
        raise InputError("c", "must have the same strides as the output")
    scale = problem.b.quantisation.scale
    scale_dtype = TORCH_DTYPES[scale.name] if scale else torch.float32
    for name, count, element, operand in (
        ("bias", problem.n * problem.bias, dtype, "d"),
        ("scale_a", scale_elements(problem, "a"), scale_dtype, "a"),
        ("scale_b", scale_elements(problem, "b"), scale_dtype, "b"),
        ("zero_points", scale_elements(problem, "b") * problem.zero_points, torch.uint8, "b"),
        ("offsets", len(problem.groups or ()), torch.int32, "d"),
    ):
        tensor = getattr(operands, name)
        if (found := 0 if tensor is None else tensor.numel()) != count:
            raise InputError(name, f"has {found} elements, but the problem needs {count}")
        if count:
            _check_tensor(name, tensor, element, device)
            if fault := _layout_fault(problem, operand, tensor):
                raise InputError(name, fault)
    if dtype == torch.int32 and (operands.alpha % 1 or operands.beta % 1):
        raise InputError("alpha", "and beta must be whole numbers for an int32 output")


def _layout_fault(problem: Problem, operand: str, tensor: torch.Tensor) -> str | None:
    """Of a further tensor that goes with the operand."""
    if (shape := block_scale_shape(problem, operand)) is None:
        return None if tensor.is_contiguous() else "must be contiguous"
    if tensor.shape != shape:
        return f"has shape {tuple(tensor.shape)}, but the problem needs {shape}"
    return block_scale_fault(problem, operand, tensor)


def _check_tensor(
    name: str, tensor: torch.Tensor, dtype: torch.dtype, device: torch.device
) -> None:
    if tensor.device != device:
        raise InputError(name, f"is on {tensor.device}, but a is on {device}; use one device")
    if tensor.is_neg():
        raise InputError(name, "is a lazily negated view; call resolve_neg() on it")
    if tensor.dtype != dtype:
        raise InputError(name, f"is {tensor.dtype}, but must be {dtype}")
