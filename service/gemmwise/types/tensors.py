"""The problem that two tensors pose, from their dtypes, sizes and strides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gemmwise.types.errors import InputError
from gemmwise.types.precision import parse_precision
from gemmwise.types.problem import Problem


class Operand(NamedTuple):
    """A matrix, or with a third size a batch of them."""

    dtype: object
    """As torch, Triton or people spell it."""
    sizes: Sequence[int]
    strides: Sequence[int]


def problem_of(
    a: Operand, b: Operand, *, output: object = None, tf32: bool = False, **fields: Any
) -> Problem:
    """`output` is D's dtype, if it is not the usual one. `fields` are further ones of `Problem`."""
    (a_order, lda), (b_order, ldb) = order_of(a, "A", usual="T"), order_of(b, "B", usual="N")
    (m, k), n = a.sizes[-2:], b.sizes[-1]
    return Problem(
        m, n, k,
        batch=a.sizes[-3] if len(a.sizes) > 2 else 1,
        precision=precision_of(a.dtype, b.dtype, output, tf32=tf32),
        layout=a_order + b_order,
        lda=lda,
        ldb=ldb,
        **fields,
    )  # fmt: skip


def precision_of(a: object, b: object, output: object = None, *, tf32: bool = False) -> str:
    first, second = parse_precision(a), parse_precision(b)
    d = first.d.letter if output is None else _letter(output)
    compute = "F" if tf32 and first.a.name == "fp32" else first.compute.letter
    return str(parse_precision(first.a.letter + second.a.letter + d + compute + d))


def order_of(operand: Operand, name: str, usual: str) -> tuple[str, int]:
    """T or N, and the leading dimension. A dense vector is both, and gets the `usual` letter."""
    (rows, columns), (down, across) = operand.sizes[-2:], operand.strides[-2:]
    # The stride along a size of 1 means nothing.
    pitches = {
        order: extent if lines == 1 else pitch
        for order, lines, extent, pitch, step in (
            ("T", rows, columns, down, across),
            ("N", columns, rows, across, down),
        )
        if (step == 1 or extent == 1) and (pitch >= extent or lines == 1)
    }
    if not pitches:
        raise InputError(
            "strides",
            f"{name} is {rows}x{columns} with strides ({down}, {across}), so it is neither "
            "row-major nor column-major",
        )
    order = usual if usual in pitches else next(iter(pitches))
    return order, pitches[order]


def _letter(dtype: object) -> str:
    return "I" if str(dtype).endswith("int32") else parse_precision(dtype).a.letter
