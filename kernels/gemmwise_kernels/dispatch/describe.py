"""Reading a problem off the caller's tensors, copying only what no kernel can take as it is."""

import contextlib
import math
from typing import Any, NamedTuple

import torch

from gemmwise.backends.base import require_kernel
from gemmwise.backends.triton.blocks import PACKED_BLOCK
from gemmwise.backends.triton.legality import missing_kernel
from gemmwise.types.checks import MAX_SIZE
from gemmwise.types.errors import InputError
from gemmwise.types.layout import Layout
from gemmwise.types.precision import DTYPES
from gemmwise.types.problem import Problem
from gemmwise_kernels.dispatch.launch import required_alignment
from gemmwise_kernels.triton.block_scales import block_fields, block_scaled_letter, conformed
from gemmwise_kernels.triton.tensors import (
    TORCH_DTYPES,
    Operands,
    as_bytes,
    scale_elements,
    shape_of,
)

_LETTERS = {
    TORCH_DTYPES[dtype.name]: letter
    for letter, dtype in DTYPES.items()
    if dtype.name in TORCH_DTYPES and not dtype.is_block_scaled
}
_PACKINGS = {torch.int32: 8, torch.float4_e2m1fn_x2: 2}
_GROUP_AXES = {(2, 3): "m", (3, 2): "n", (2, 2): "k"}


class Options(NamedTuple):
    activation: str | None
    fast_accum: bool
    tf32: bool


def empty_output(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor | None,
    scale_b: torch.Tensor | None,
    offsets: torch.Tensor | None,
    out_dtype: torch.dtype | None,
) -> torch.Tensor:
    """Tracing and running share this, so they cannot disagree on the output."""
    if block_scaled_letter(b, scale_b):
        dtype = _block_scaled_output_dtype(a, b, out_dtype)
    else:
        dtype = _output_dtype(a, b, out_dtype, scale_a is not None or scale_b is not None)
    return torch.empty(_output_shape(a, b, offsets), dtype=dtype, device=a.device)


def _output_shape(
    a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor | None
) -> tuple[int, ...]:
    """Also refuses shapes that do not multiply. Works on symbolic sizes."""
    for name, tensor in (("a", a), ("b", b)):
        if tensor.dim() < 2:
            raise InputError(
                name, f"has {tensor.dim()} dimensions; give a matrix, or a batch of them"
            )
    if b.dtype == torch.int32:
        if a.shape[-1] != (k := b.shape[-2] * _packing(b)):
            raise InputError("b", f"holds weights with a k of {k}, but a is {tuple(a.shape)}")
    elif a.shape[-1] != b.shape[-2]:
        raise InputError(
            "b",
            f"has shape {tuple(b.shape)}, but a has {tuple(a.shape)}; b needs as many rows as a "
            "has columns (for x @ w.T, pass w.T)",
        )
    m, n = a.shape[-2], b.shape[-1]
    if offsets is None:
        try:
            batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
        except RuntimeError:
            raise InputError(
                "b", f"has batch shape {tuple(b.shape[:-2])}, but a has {tuple(a.shape[:-2])}"
            ) from None
        return (*batch, m, n)
    axis = _GROUP_AXES.get((a.dim(), b.dim()))
    if axis is None:
        raise InputError("offsets", "need a and b to be 2-d and 3-d, 3-d and 2-d, or both 2-d")
    if offsets.dim() != 1:
        raise InputError("offsets", "must be 1-d, with the end of each group")
    if axis == "k":
        return offsets.shape[0], m, n
    groups = (b if axis == "m" else a).shape[0]
    if offsets.shape[0] != groups:
        raise InputError("offsets", f"has {offsets.shape[0]} ends, but there are {groups} groups")
    return m, n


def _output_dtype(
    a: torch.Tensor, b: torch.Tensor, out_dtype: torch.dtype | None, is_scaled: bool
) -> torch.dtype:
    """Also refuses types that do not multiply."""
    for name, dtype in (("a", a.dtype), ("b", b.dtype), ("out_dtype", out_dtype or a.dtype)):
        if dtype not in _LETTERS:
            raise InputError(name, f"is {dtype}; give one of {', '.join(map(str, _LETTERS))}")
    letters = _LETTERS[a.dtype] + _LETTERS[b.dtype]
    if a.dtype != b.dtype and letters not in ("QR", "RQ", "HB", "TB"):
        raise InputError("b", f"is {b.dtype}, but a is {a.dtype}; convert one of them")
    if out_dtype is not None:
        return out_dtype
    if a.dtype == torch.int8 and not is_scaled:
        return torch.int32
    return torch.bfloat16 if a.dtype.itemsize == 1 else a.dtype


def _block_scaled_output_dtype(
    a: torch.Tensor, b: torch.Tensor, out_dtype: torch.dtype | None
) -> torch.dtype:
    allowed = (torch.bfloat16, torch.float16) if b.dtype == torch.int32 else (b.dtype,)
    if a.dtype not in allowed:
        raise InputError("a", f"is {a.dtype}, but b needs {' or '.join(map(str, allowed))}")
    if out_dtype not in (None, torch.bfloat16, torch.float16, torch.float32):
        raise InputError("out_dtype", f"is {out_dtype}; give bf16, fp16 or fp32")
    return out_dtype or (torch.bfloat16 if a.dtype.itemsize == 1 else a.dtype)


def _packing(tensor: torch.Tensor) -> int:
    return _PACKINGS.get(tensor.dtype, 1)


def describe(given: Operands, options: Options) -> tuple[Problem, Operands]:
    """The problem, and operands in exactly the form that it implies. `given.d` is contiguous."""
    a, b = _as_batches(given)
    letter = block_scaled_letter(b, given.scale_b)
    a, a_row_major, lda = _as_lines(a, prefer_row_major=True, in_blocks=bool(letter))
    b, b_row_major, ldb = _as_lines(b, prefer_row_major=False, in_blocks=bool(letter))
    sizes = {"m": a.shape[-2], "n": b.shape[-1], "k": a.shape[-1] * _packing(a)}
    axis = None if given.offsets is None else _GROUP_AXES[a.dim(), b.dim()]
    scales = [scale.numel() for scale in (given.scale_a, given.scale_b) if scale is not None]
    scaling: dict[str, Any] = block_fields(given, sizes["n"], sizes["k"]) or {
        "scaling": None if not scales else "tensor" if max(scales) == 1 else "row"
    }
    problem = Problem(
        m=sizes["m"],
        n=sizes["n"],
        k=sizes["k"],
        batch=a.shape[0] if a.dim() == 3 and axis is None else 1,
        precision=_precision(a.dtype, b.dtype, given.d.dtype, options.tf32, letter),
        layout=str(Layout(a_row_major, b_row_major, True)),
        lda=lda * _packing(a),
        ldb=ldb * _packing(b),
        bias=given.bias is not None,
        beta=given.c is not None,
        activation=options.activation,
        fast_accum=options.fast_accum,
        groups=_even_groups(sizes[axis], given.offsets) if axis else None,
        group_axis=axis,
        **scaling,
    )
    require_kernel(missing_kernel(problem))
    if not _is_aligned(problem, "a", a):
        return describe(given._replace(a=_fresh_copy(given.a)), options)
    if not _is_aligned(problem, "b", b):
        return describe(given._replace(b=_fresh_copy(given.b.mT).mT), options)
    shape = shape_of(problem, "d")
    if problem.has_block_scales:
        names = ("scale_a", "scale_b", "zero_points")
        scale_a, scale_b, zero_points = (conformed(problem, given, name) for name in names)
    else:
        scale_a = _scales(problem, "a", given.scale_a, given.d)
        scale_b, zero_points = _scales(problem, "b", given.scale_b, given.d), given.zero_points
    return problem, given._replace(
        a=a,
        b=b,
        d=given.d.view(shape),
        c=None if given.c is None else _like_output(given.c, given.d).view(shape),
        bias=None if given.bias is None else _as_row(given.bias),
        scale_a=scale_a,
        scale_b=scale_b,
        zero_points=zero_points,
        offsets=None if given.offsets is None else given.offsets.contiguous(),
    )


def _as_batches(given: Operands) -> tuple[torch.Tensor, torch.Tensor]:
    """Both 2-d, or both 3-d with a batch of more than one; grouped operands stay as they are."""
    if given.offsets is not None:
        return given.a, given.b
    a, b, batch_shape = as_bytes(given.a), as_bytes(given.b), given.d.shape[:-2]
    if math.prod(b.shape[:-2]) == 1:
        a, b = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])
    else:
        a, b = (tensor.expand(*batch_shape, -1, -1).flatten(end_dim=-3) for tensor in (a, b))
    return _as_type(a, given.a.dtype), _as_type(b, given.b.dtype)


def _as_type(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def _as_lines(
    tensor: torch.Tensor, prefer_row_major: bool, in_blocks: bool = False
) -> tuple[torch.Tensor, bool, int]:
    """The tensor or a copy of it, whether that is row-major, and its leading dimension.

    With `in_blocks`, only the preferred order will do, with lines whole blocks apart.
    """
    for row_major in (prefer_row_major,) if in_blocks else (prefer_row_major, not prefer_row_major):
        lines = tensor if row_major else tensor.mT
        count, extent = lines.shape[-2:]
        ld = lines.stride(-2) if count > 1 else extent
        is_misplaced = in_blocks and ld * _packing(tensor) % PACKED_BLOCK
        if (extent == 1 or lines.stride(-1) == 1) and extent <= ld <= MAX_SIZE and not is_misplaced:
            return tensor, row_major, ld
    copy = _fresh_copy(tensor) if prefer_row_major else _fresh_copy(tensor.mT).mT
    return _as_lines(copy, prefer_row_major)


def _fresh_copy(tensor: torch.Tensor) -> torch.Tensor:
    return _as_type(as_bytes(tensor).clone(memory_format=torch.contiguous_format), tensor.dtype)


def _is_aligned(problem: Problem, operand: str, tensor: torch.Tensor) -> bool:
    batch_bytes = tensor.stride(0) * tensor.element_size() * (problem.matrix_count(operand) > 1)
    return math.gcd(tensor.data_ptr(), batch_bytes) % required_alignment(problem, operand) == 0


def _precision(
    a: torch.dtype, b: torch.dtype, d: torch.dtype, tf32: bool, block_scaled: str | None
) -> str:
    if block_scaled:
        inputs = (_LETTERS[a] if b == torch.int32 else block_scaled) + block_scaled
        return inputs + _LETTERS[d] + "S" + _LETTERS[d]
    compute = {torch.int8: "I", torch.float64: "D", torch.float32: "F" if tf32 else "S"}.get(a, "S")
    return _LETTERS[a] + _LETTERS[b] + _LETTERS[d] + compute + _LETTERS[d]


def _even_groups(size: int, offsets: torch.Tensor | None) -> tuple[int, ...]:
    """A stand-in for ranking: reading the true sizes would stall the GPU and break its graphs."""
    count = 0 if offsets is None else offsets.numel()
    return tuple(size // count + (group < size % count) for group in range(count))


def _like_output(c: torch.Tensor, d: torch.Tensor) -> torch.Tensor:
    try:
        c = c.expand_as(d)
    except RuntimeError:
        raise InputError(
            "c", f"has shape {tuple(c.shape)}, which does not broadcast to {tuple(d.shape)}"
        ) from None
    return c if c.is_contiguous() and c.data_ptr() % 16 == 0 else _fresh_copy(c)


def _as_row(bias: torch.Tensor) -> torch.Tensor:
    if math.prod(bias.shape[:-1]) != 1:
        raise InputError("bias", f"has shape {tuple(bias.shape)}; give one row, or pass it as c")
    return bias.contiguous()


def _scales(
    problem: Problem, operand: str, scale: torch.Tensor | None, d: torch.Tensor
) -> torch.Tensor | None:
    """Fill in a missing scale, and repeat one that is shared by all rows or by all batches."""
    name, count = f"scale_{operand}", scale_elements(problem, operand)
    if scale is None:
        return d.new_ones(count, dtype=torch.float32) if count else None
    if count == 0:
        raise InputError(name, f"is only for an 8-bit {operand}; omit it")
    if scale.numel() == 1:
        return scale.reshape(1).expand(count).contiguous()
    size, along_k = (problem.m, -1) if operand == "a" else (problem.n, -2)
    if problem.groups:
        wanted: tuple[int, ...] = (count // size, size)
        if scale.shape in (wanted, (count,)):
            return scale.contiguous()
    elif operand == "a":
        wanted = d.shape[:-1]
    else:
        wanted = (*d.shape[:-2], size) if problem.batch > 1 else (*[1] * (d.dim() - 2), size)
    if scale.dim() == 1 or scale.shape[along_k] == 1:
        with contextlib.suppress(RuntimeError):
            return (
                (scale if scale.dim() == 1 else scale.squeeze(along_k)).expand(wanted).contiguous()
            )
    lines = "row of a, as [..., m, 1]" if operand == "a" else "column of b, as [..., 1, n]"
    if problem.types.is_fp8:
        lines += ", or by block as [m, k / 128] and [k / 128, n / 128]"
    raise InputError(
        name, f"has shape {tuple(scale.shape)}; give one scale, or one for each {lines}"
    )
