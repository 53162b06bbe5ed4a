"""The public door: a matmul that picks its config from the model, with no tuning run."""

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from triton.runtime.errors import OutOfResources

import gemmwise
from gemmwise.errors import GemmwiseError, InputError
from gemmwise.problem import Problem
from gemmwise_kernels._describe import Options, describe, output_dtype, output_shape
from gemmwise_kernels._device_info import gpu_of
from gemmwise_kernels._launch import check_device, checked_launcher
from gemmwise_kernels._launcher import Launcher
from gemmwise_kernels._tensors import Operands

_MAX_REMEMBERED = 8192
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    c: torch.Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | None = None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    fast_accum: bool = True,
) -> torch.Tensor:
    """Compute `activation(alpha * scale_a * scale_b * (a @ b) + bias + beta * c)`.

    Batch dimensions broadcast as in `torch.matmul`. With `offsets`, the int32 ends of the groups,
    this is a grouped mm as in `torch._grouped_mm`. fp32 uses TF32 if torch's own setting allows.
    Raises InputError for shapes, types or devices that do not match.
    """
    tensors = (a, b, c if beta != 0 else None, bias, scale_a, scale_b, offsets)
    run = _operator if torch.compiler.is_compiling() or _needs_dispatch(tensors) else _run
    return run(*tensors, alpha, beta, activation, out_dtype, fast_accum)


def _needs_dispatch(tensors: tuple[torch.Tensor | None, ...]) -> bool:
    """Torch's dispatcher costs more than the launch, so it is used only where it has work."""
    if type(tensors[0]) not in _PLAIN_TYPES or type(tensors[1]) not in _PLAIN_TYPES:
        for name, tensor in zip("ab", tensors, strict=False):
            if not isinstance(tensor, torch.Tensor):
                raise InputError(name, f"is a {type(tensor).__name__}; give a torch.Tensor")
        return True
    if torch._C._len_torch_dispatch_stack():
        return True
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


class _Remembered(NamedTuple):
    launcher: Launcher
    shape: tuple[int, ...]
    dtype: torch.dtype
    copies: bool


_remembered: dict[Hashable, _Remembered] = {}
_remembering = threading.Lock()


def _run(
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None,
    bias: torch.Tensor | None,
    scale_a: torch.Tensor | None,
    scale_b: torch.Tensor | None,
    offsets: torch.Tensor | None,
    alpha: float,
    beta: float,
    activation: str | None,
    out_dtype: torch.dtype | None,
    fast_accum: bool,
) -> torch.Tensor:
    tf32 = a.dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    # Everything that the checks and the choice of kernel depend on.
    key = (activation, out_dtype, fast_accum, tf32, alpha == 1, alpha % 1 == beta % 1 == 0, *[
        t if t is None else (t.shape, t.stride(), t.dtype, t.get_device(), t.data_ptr() & 15)
        for t in (a, b, c, bias, scale_a, scale_b, offsets)
    ])  # fmt: skip
    known = _remembered.get(key)
    if known is None:
        check_device(a)
        dtype = output_dtype(a, b, out_dtype, scale_a is not None or scale_b is not None)
        d = a.new_empty(output_shape(a, b, offsets), dtype=dtype)
        if d.numel() == 0:
            return d
    else:
        d = a.new_empty(known.shape, dtype=known.dtype)
    operands = given = Operands(a, b, d, c, bias, scale_a, scale_b, offsets, alpha, beta)
    if known is None or known.copies:
        options = Options(activation, fast_accum, tf32)
        problem, operands = describe(_with_some_k(given), options)
        known = known or _remember(key, problem, given, operands)
    known.launcher(operands)
    return d


def _with_some_k(given: Operands) -> Operands:
    """An empty sum is zero, to which the epilogue still applies."""
    a, b = given.a, given.b
    if a.shape[-1]:
        return given
    return given._replace(
        a=a.new_zeros((*a.shape[:-1], 1)), b=b.new_zeros((*b.shape[:-2], 1, b.shape[-1]))
    )


def _remember(key: Hashable, problem: Problem, given: Operands, used: Operands) -> _Remembered:
    copies = any(
        isinstance(after, torch.Tensor)
        and not (isinstance(before, torch.Tensor) and before.data_ptr() == after.data_ptr())
        for before, after in zip(given, used, strict=True)
    )
    known = _Remembered(_best_launcher(problem, used), given.d.shape, given.d.dtype, copies)
    with _remembering:
        if len(_remembered) >= _MAX_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[key] = known
    return known


def _best_launcher(problem: Problem, operands: Operands) -> Launcher:
    for entry in gemmwise.rank(problem, gpu_of(operands.a.device), count=32).configs:
        try:
            return checked_launcher(problem, entry.config, operands)
        except OutOfResources:
            # Possible on a GPU that is not in the table, whose limits are only assumed.
            continue
    raise GemmwiseError(f"none of the best configs for {problem} fits this GPU's shared memory")


_operator = torch.library.custom_op("gemmwise::matmul", _run, mutates_args=())


@_operator.register_fake
def _(
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None,
    bias: torch.Tensor | None,
    scale_a: torch.Tensor | None,
    scale_b: torch.Tensor | None,
    offsets: torch.Tensor | None,
    alpha: float,
    beta: float,
    activation: str | None,
    out_dtype: torch.dtype | None,
    fast_accum: bool,
) -> torch.Tensor:
    dtype = output_dtype(a, b, out_dtype, scale_a is not None or scale_b is not None)
    return a.new_empty(output_shape(a, b, offsets), dtype=dtype)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    a, b, c, bias, _, _, offsets, ctx.alpha, ctx.beta, activation, *_ = inputs
    ctx.is_differentiable = offsets is None and activation is None and b.dtype.itemsize > 1
    ctx.addend_shapes = [None if addend is None else addend.shape for addend in (c, bias)]
    ctx.save_for_backward(a, b)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    if not ctx.is_differentiable:
        raise GemmwiseError(
            "matmul has no gradient with an activation, offsets or 8-bit inputs; apply the "
            "activation apart, or call it under torch.no_grad()"
        )
    a, b = ctx.saved_tensors
    c_shape, bias_shape = ctx.addend_shapes
    wants_a, wants_b, wants_c, wants_bias = ctx.needs_input_grad[:4]
    narrow = grad.to(a.dtype)
    # A shared b gets one long product, rather than a batch of them to add up.
    left, right = (
        (a.flatten(end_dim=-2), narrow.flatten(end_dim=-2)) if b.dim() == 2 else (a, narrow)
    )
    return (
        matmul(narrow, b.mT, alpha=ctx.alpha).sum_to_size(a.shape) if wants_a else None,
        matmul(left.mT, right, alpha=ctx.alpha).sum_to_size(b.shape) if wants_b else None,
        (grad * ctx.beta).sum_to_size(c_shape) if wants_c else None,
        grad.flatten(end_dim=-2).sum(0).view(bias_shape) if wants_bias else None,
        *[None] * 8,
    )


_operator.register_autograd(_backward, setup_context=_save_for_backward)
