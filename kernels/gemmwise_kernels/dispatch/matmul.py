"""The public door: a matmul that picks its kernel from the model, with no tuning run."""

import contextlib
import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch.autograd import forward_ad
from triton.runtime.errors import OutOfResources

import gemmwise
from gemmwise.backends.problems import exceeds_memory
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.errors import GemmwiseError, InputError
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Ranking
from gemmwise_kernels.dispatch.describe import Options, describe, empty_output
from gemmwise_kernels.dispatch.gradient import register_gradient
from gemmwise_kernels.dispatch.launch import HOPPER, check_device, check_operands, checked_launcher
from gemmwise_kernels.processes.compile_pool import CannotCompileError
from gemmwise_kernels.triton.device_info import gpu_for
from gemmwise_kernels.triton.handover import LEAD, Rounding, Run, handed_over, lead, rounding_of
from gemmwise_kernels.triton.packing import PackedWeights, parts_of
from gemmwise_kernels.triton.tensors import Operands, allocator

_MAX_REMEMBERED = 8192
_TENSOR_NAMES = ("a", "b", "c", "bias", "scale_a", "scale_b", "offsets", "zero_points")
_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter, type(None)}
_remembering = threading.Lock()


def matmul(
    a: torch.Tensor,
    b: torch.Tensor | PackedWeights,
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
    allow_cublas: bool = True,
) -> torch.Tensor:
    """Compute `activation(alpha * scale_a * scale_b * (a @ b) + bias + beta * c)`.

    Batch dimensions broadcast as in `torch.matmul`. With `offsets`, the int32 ends of the groups,
    this is a grouped mm as in `torch._grouped_mm`. fp32 uses TF32 if torch's own setting allows.
    Scales may also be by block, and `b` may come from `pack_int4` or `pack_mxfp4`.
    Torch's own call runs in place of our kernels where they should gain little or nothing,
    unless `allow_cublas` is false.
    Raises InputError for shapes, types or devices that do not match.
    """
    b, scale_b, zero_points = parts_of(b, scale_b)
    c = c if beta != 0 else None
    tensors = (a, b, c, bias, scale_a, scale_b, offsets, zero_points)
    run = _operator if torch.compiler.is_compiling() or _needs_dispatch(tensors) else _run
    return run(
        a, b, c, bias, scale_a, scale_b, offsets, float(alpha), float(beta),
        activation, out_dtype, fast_accum, zero_points, allow_cublas,
    )  # fmt: skip


def _needs_dispatch(tensors: tuple[torch.Tensor | None, ...]) -> bool:
    """Torch's dispatcher costs more than the launch, so it is used only where it has work."""
    if forward_ad._current_level >= 0:
        raise GemmwiseError("matmul has no forward-mode derivative; use reverse mode")
    if tensors[0] is None or tensors[1] is None or not _PLAIN_TYPES.issuperset(map(type, tensors)):
        for name, tensor in zip(_TENSOR_NAMES, tensors, strict=True):
            if not isinstance(tensor, torch.Tensor) and (tensor is not None or name in ("a", "b")):
                raise InputError(name, f"is a {type(tensor).__name__}; give a torch.Tensor")
        return True
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return True
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


class _Remembered(NamedTuple):
    run: Run
    new_output: Callable[[], torch.Tensor]
    copies: bool


_remembered: dict[Hashable, _Remembered] = {}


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
    zero_points: torch.Tensor | None = None,
    allow_cublas: bool = True,
) -> torch.Tensor:
    tf32 = a.dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    rounding = rounding_of(a.dtype) if allow_cublas else None
    # Everything that the checks and the choice of kernel depend on.
    is_whole = alpha % 1 == beta % 1 == 0
    key = (activation, out_dtype, fast_accum, tf32, rounding, alpha == 1, is_whole, *[
        None if t is None
        else (t.shape, t.stride(), t.dtype, t.get_device(), t.data_ptr() & 31, t.is_neg())
        for t in (a, b, c, bias, scale_a, scale_b, offsets, zero_points)
    ])  # fmt: skip
    known = _remembered.get(key)
    if known is None:
        check_device(a)
        d = empty_output(a, b, scale_a, scale_b, offsets, out_dtype)
        if d.numel() == 0:
            return d
    else:
        d = known.new_output()
    operands = given = Operands(
        a, b, d, c, bias, scale_a, scale_b, offsets, alpha, beta, zero_points
    )
    if known is None or known.copies:
        options = Options(activation, fast_accum, tf32)
        problem, operands = describe(_with_some_k(given), options)
        if known is None:
            run = _fastest(problem, given, operands, rounding)
            known = _remember(key, run, given, operands)
    known.run(operands)
    return d


def _with_some_k(given: Operands) -> Operands:
    """An empty sum is zero, to which the epilogue still applies."""
    a, b = given.a, given.b
    if a.shape[-1]:
        return given
    return given._replace(
        a=a.new_zeros((*a.shape[:-1], 1)), b=b.new_zeros((*b.shape[:-2], 1, b.shape[-1]))
    )


def _remember(key: Hashable, run: Run, given: Operands, used: Operands) -> _Remembered:
    copies = any(
        isinstance(after, torch.Tensor)
        and not (isinstance(before, torch.Tensor) and before.data_ptr() == after.data_ptr())
        for before, after in zip(given, used, strict=True)
    )
    new_output = allocator(tuple(given.d.shape), given.d.dtype, given.d.device)
    known = _Remembered(run, new_output, copies)
    with _remembering:
        if len(_remembered) >= _MAX_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[key] = known
    return known


def rankings_of(problem: Problem, gpu: Gpu, device: torch.device) -> list[Ranking]:
    """For each of our backends that can run the problem, the fastest first."""
    backends = ["triton", *["hopper"] * (device.type == "cuda" and HOPPER.takes(problem, gpu))]
    # A problem counts a broadcast operand once for each batch; fewer batches rank the same.
    while problem.batch > 1 and exceeds_memory(problem, gpu):
        problem = dataclasses.replace(problem, batch=problem.batch // 2)
    rankings = (
        gemmwise.rank(problem, gpu, backend=backend, count=32, method="sustained")
        for backend in backends
    )
    return sorted(rankings, key=lambda ranking: ranking.configs[0].runtime_s)


def _fastest(problem: Problem, given: Operands, used: Operands, rounding: Rounding | None) -> Run:
    """`rounding` is None if torch's call is not allowed."""
    gpu = gpu_for(problem, used.a.device)
    for ranking in rankings_of(problem, gpu, used.a.device):
        if rounding and not rounding.may_affect(problem, gpu) and lead(ranking) < LEAD:
            check_operands(problem, used)
            if run := handed_over(problem, given, used):
                return run
        try:
            for entry in ranking.configs:
                # Possible on a GPU that is not in the table, whose limits are only assumed.
                with contextlib.suppress(OutOfResources):
                    return checked_launcher(problem, entry.config, used)
        except CannotCompileError as error:
            # A torch that was built from source may lack what the hopper kernel needs.
            _log_once(f"matmul uses only its Triton kernels, since {error}")
    raise GemmwiseError(f"none of the best configs for {problem} fits this GPU's shared memory")


_log_once = functools.cache(logging.getLogger("gemmwise").warning)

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
    zero_points: torch.Tensor | None = None,
    allow_cublas: bool = True,
) -> torch.Tensor:
    return empty_output(a, b, scale_a, scale_b, offsets, out_dtype)


register_gradient(_operator)
