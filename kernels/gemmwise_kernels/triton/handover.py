"""When `matmul` hands a problem to torch's own call, and how that call is made to match ours."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gemmwise.backends.problems import count_whole_tiles
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Ranking
from gemmwise_kernels.triton.tensors import Operands

Run = Callable[[Operands], object]

LEAD = 0.5
"""What our first pick needs to keep a problem. The `matmul` benchmark shows what others give."""

_MOST_ELEMENTS = 2**31 - 1
_ALIGNMENT = 16
_FLOATS = ("bf16", "fp16", "tf32", "fp32", "fp64")
_BLOCK = 128
_USUAL_TILE = 128
_LEAST_SPLIT_K = 1024


class Rounding(NamedTuple):
    """What torch's settings let cuBLAS add up in 16 bits. Our kernels always use 32."""

    parts: bool = False
    """Of a K that it splits."""
    everything: bool = False

    def may_affect(self, problem: Problem, gpu: Gpu) -> bool:
        """A split is for a long K and too few tiles to fill the GPU."""
        has_few_tiles = count_whole_tiles(problem, _USUAL_TILE, _USUAL_TILE) < gpu.sms
        may_split = has_few_tiles and problem.k >= _LEAST_SPLIT_K
        return self.everything or (self.parts and may_split and problem.types.d.bits == 16)


def rounding_of(dtype: torch.dtype) -> Rounding:
    """Asking `torch.backends` would take several times as long."""
    if dtype is torch.bfloat16:
        return Rounding(torch._C._get_cublas_allow_bf16_reduced_precision_reduction()[0])
    if dtype is not torch.float16:
        return Rounding()
    parts = torch._C._get_cublas_allow_fp16_reduced_precision_reduction()[0]
    return Rounding(parts, torch._C._get_cublas_allow_fp16_accumulation())


def lead(ranking: Ranking) -> float:
    """Of the first config over cuBLAS, as a share of what their two ranges leave in doubt."""
    ours, theirs = ranking.configs[0], ranking.vendor
    if not (theirs and theirs.runtime_range_s):
        return math.inf
    # A range's lower end is cut off at the roofline.
    doubt = math.hypot(
        math.log(ours.runtime_range_s[1] / ours.runtime_s),
        math.log(theirs.runtime_range_s[1] / theirs.runtime_s),
    )
    return math.log(theirs.runtime_s / ours.runtime_s) / doubt


def torch_call(problem: Problem) -> Run | None:
    """The one call that computes the same, in `d`, given an `alpha` of 1. Torch may refuse it.

    Its activations may follow a rounding, and its grouped mm needs aligned groups. Its int8 call
    is left out because it is slower, and hard to predict.
    """
    types = problem.types
    if problem.activation or problem.groups or (problem.bias and problem.beta):
        return None
    if types.is_fp8:
        return _scaled(problem)
    if types.a != types.b or types.multiplied.name not in _FLOATS:
        return None
    is_batch = problem.batch > 1
    multiply, add = (torch.bmm, torch.baddbmm) if is_batch else (torch.mm, torch.addmm)
    if types.d.bits != types.a.bits:
        is_plain = not (problem.bias or problem.beta)
        return (lambda o: multiply(o.a, o.b, out_dtype=o.d.dtype, out=o.d)) if is_plain else None
    if problem.bias:
        return lambda o: add(o.bias, o.a, o.b, out=o.d)  # type: ignore[arg-type]
    if problem.beta:
        return lambda o: add(o.c, o.a, o.b, beta=o.beta, out=o.d)  # type: ignore[arg-type]
    return lambda o: multiply(o.a, o.b, out=o.d)


def _scaled(problem: Problem) -> Run | None:
    is_dense_tn = problem.layout.startswith("TN") and not (problem.lda or problem.ldb)
    if not (is_dense_tn and problem.scaling) or problem.batch > 1 or problem.beta:
        return None
    # cuBLAS pads each line of B's block scales to 16 bytes, which torch does not always check.
    if problem.has_block_scales and (problem.bias or problem.k % (4 * _BLOCK)):
        return None
    is_fast = problem.fast_accum and not problem.has_block_scales

    def run(o: Any) -> object:
        return torch._scaled_mm(
            o.a, o.b, o.scale_a, o.scale_b, o.bias, None, o.d.dtype, is_fast, out=o.d
        )

    return run


def handed_over(problem: Problem, given: Operands, used: Operands) -> Run | None:
    """Torch's call for operands like `given` or like `used`, if it takes these ones."""
    call = torch_call(problem)
    tensors = [each for each in used if isinstance(each, torch.Tensor)]
    if call is None or used.alpha != 1 or max(map(torch.numel, tensors)) > _MOST_ELEMENTS:
        return None
    if problem.types.is_fp8 and any(each.data_ptr() % _ALIGNMENT for each in tensors):
        return None
    call = _with_views(call, _as_torch_takes(problem, used), given, used)
    try:
        call(used)
    except (RuntimeError, ValueError):
        # Which sizes, types and scales it refuses differs by release and by GPU.
        return None
    return call


def _as_torch_takes(problem: Problem, used: Operands) -> Operands:
    if used.bias is not None:
        used = used._replace(bias=used.bias.view(-1))
    if used.scale_a is None or used.scale_b is None or problem.has_block_scales:
        return used
    return used._replace(scale_a=used.scale_a.view(-1, 1), scale_b=used.scale_b.view(1, -1))


def _with_views(call: Run, wanted: Operands, *sources: Operands) -> Run:
    """Our kernels take only addresses from tensors, but torch reads their shapes too."""
    views = [
        (index, want.shape, want.stride())
        for index, (want, *others) in enumerate(zip(wanted, *sources, strict=True))
        if isinstance(want, torch.Tensor)
        and any(o is None or (o.shape, o.stride()) != (want.shape, want.stride()) for o in others)
    ]

    def run(operands: Operands) -> object:
        fields: list[Any] = [*operands]
        for index, shape, strides in views:
            fields[index] = fields[index].as_strided(shape, strides)
        return call(Operands(*fields))

    return run if views else call
