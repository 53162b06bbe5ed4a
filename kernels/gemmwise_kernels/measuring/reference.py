"""Random inputs for a problem, and what float64 says its output should be."""

import itertools
import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from gemmwise.types.problem import Problem
from gemmwise_kernels.triton.tensors import (
    TORCH_DTYPES,
    Operands,
    scale_elements,
    storage_elements,
    view_as,
)

INT_POISON = -(2**31)

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class Tolerance(NamedTuple):
    """An element is right if |got - want| <= relative * |want| + absolute."""

    relative: float
    absolute: float


def poison_for(dtype: torch.dtype) -> float:
    return math.nan if dtype.is_floating_point else INT_POISON


def random_inputs(problem: Problem, d: torch.Tensor, seed: int = 0) -> Operands:
    """Inputs to go with the output `d`. Gaps between lines hold NaN, to expose stray reads."""
    generator = torch.Generator(d.device).manual_seed(seed)

    def normal(shape: tuple[int, ...], dtype: torch.dtype, spread: float = 1.0) -> torch.Tensor:
        drawn = torch.float64 if dtype == torch.float64 else torch.float32
        values = torch.randn(shape, generator=generator, device=d.device, dtype=drawn)
        if not dtype.is_floating_point:
            return values.mul_(32).clamp_(-128, 127).to(dtype)
        return values.mul_(spread).to(dtype)

    def matrix(operand: str, spread: float = 1.0) -> torch.Tensor:
        dtype = TORCH_DTYPES[getattr(problem, operand).dtype.name]
        storage = torch.empty(storage_elements(problem, operand), dtype=dtype, device=d.device)
        storage.view(torch.uint8).fill_(0xFF)
        view = view_as(problem, operand, storage)
        return view.copy_(normal(view.shape, dtype, spread))

    def scale(operand: str, typical: float) -> torch.Tensor | None:
        count = scale_elements(problem, operand)
        factors = torch.rand(count, generator=generator, device=d.device)
        return (factors + 0.5) * typical if count else None

    # Products near 1 neither overflow fp16 nor saturate an activation. fp8 is too coarse to
    # shrink, and int8 shrinks only through its scales.
    shrink = problem.k**-0.25
    spread = 1.0 if problem.types.multiplied.bits == 8 else shrink
    typical = shrink / 32 if problem.b.dtype.name == "int8" else shrink
    ends = list(itertools.accumulate(problem.groups or ()))
    return Operands(
        a=matrix("a", spread),
        b=matrix("b", spread),
        d=d,
        c=matrix("d") if problem.beta else None,
        bias=normal((problem.n,), d.dtype) if problem.bias else None,
        scale_a=scale("a", typical),
        scale_b=scale("b", typical),
        offsets=torch.tensor(ends, dtype=torch.int32, device=d.device) if ends else None,
    )


def checkable_inputs(problem: Problem, d: torch.Tensor) -> Operands:
    """Random inputs on which a tight tolerance holds.

    Tensor cores add fp8 products in about 14 bits, and over a long k that error would hide real
    faults. So fp8 gets -1, 0 and 1, few enough that every sum is exact.
    """
    operands = random_inputs(problem, d)
    if problem.types.is_fp8:
        density = min(0.75, math.sqrt(2**20 / problem.k))
        threshold = statistics.NormalDist().inv_cdf(1 - density / 2)
        for tensor in operands[:2]:
            values = tensor.float()
            tensor.copy_(values.sign() * (values.abs() > threshold))
    return operands


def reference(problem: Problem, operands: Operands) -> tuple[torch.Tensor, Tolerance]:
    """The output for `checkable_inputs` in float64, and how far a correct kernel may be from it."""
    result = _product(problem, operands).mul_(operands.alpha)
    typical = float(torch.linalg.vector_norm(result)) / math.sqrt(result.numel())
    if operands.bias is not None:
        result += operands.bias.double()
    if operands.c is not None:
        result += operands.beta * operands.c.double()
    if problem.activation:
        result = _ACTIVATIONS[problem.activation](result)
    if not operands.d.dtype.is_floating_point:
        return result, Tolerance(0.0, 0.0)
    output = torch.finfo(operands.d.dtype)
    smallest_step = output.smallest_normal * output.eps
    # The epilogue's own terms are near 1, however small the product is.
    has_terms = problem.bias or problem.beta or problem.activation
    scale = max(typical, 1.0) if has_terms else typical
    return result, Tolerance(output.eps, scale * _summation_error(problem) + smallest_step)


def _summation_error(problem: Problem) -> float:
    """A bound on the error of one sum, relative to the typical size of the sums."""
    name = problem.types.multiplied.name
    if name == "fp64":
        return 2**-47 * math.sqrt(problem.k + 16)
    if problem.types.multiplied.bits == 8:
        return 2**-18
    if name == "fp32":
        return 2**-18 * math.sqrt(problem.k + 16)
    # Tensor cores truncate, so their error grows with k itself rather than with its root.
    truncation = 2**-16 + problem.k * 2**-24
    return truncation + 2**-6 if name == "tf32" else truncation


def _product(problem: Problem, operands: Operands) -> torch.Tensor:
    a, b = operands.a.double(), operands.b.double()
    scale_a = _scales(operands.scale_a, problem.m, a)
    scale_b = _scales(operands.scale_b, problem.n, b)
    if problem.groups is None:
        product = a @ b
        if problem.has_epilogue_scales:
            product = product.view(-1, problem.m, problem.n)
            product.mul_(scale_a[:, :, None]).mul_(scale_b[:, None, :])
        return product.view(operands.d.shape)

    parts = []
    bounds = itertools.pairwise(itertools.accumulate(problem.groups, initial=0))
    for group, (start, end) in enumerate(bounds):
        rows, columns = scale_a[group % len(scale_a)], scale_b[group % len(scale_b)]
        if problem.group_axis == "m":
            parts.append(a[start:end] @ b[group] * rows[start:end, None] * columns)
        elif problem.group_axis == "n":
            parts.append(a[group] @ b[:, start:end] * rows[:, None] * columns[start:end])
        else:
            parts.append(a[:, start:end] @ b[start:end] * rows[:, None] * columns)
    if problem.group_axis == "k":
        return torch.stack(parts)
    return torch.cat(parts, dim=0 if problem.group_axis == "m" else 1)


def _scales(scale: torch.Tensor | None, size: int, like: torch.Tensor) -> torch.Tensor:
    """One row of `size` scales for each batch or group, or a single row for all of them."""
    if scale is None:
        return like.new_ones(1, size)
    return scale.double().expand(1, size) if scale.numel() == 1 else scale.double().view(-1, size)
