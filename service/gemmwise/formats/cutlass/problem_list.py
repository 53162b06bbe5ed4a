"""The GEMMs in the JSON that CUTLASS takes as CUTLASS_LIBRARY_HEURISTICS_PROBLEMS_FILE."""

import re
from collections.abc import Mapping
from typing import Any

from gemmwise._fields import shown, whole_number
from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats._listing import Listing
from gemmwise.formats.cutlass.operands import layout_of, letter_of, precision_of
from gemmwise.precision import parse_precision
from gemmwise.problem import Problem
from gemmwise.shapes import ShapeList

_REQUIRED = ("m", "n", "k", "layout", "dtype_a", "dtype_b", "dtype_d")
# Neither alpha nor the configs that CUTLASS writes back change the problem.
_OPTIONAL: dict[str, Any] = {
    "operation": "gemm", "batch_count": 1, "dtype_acc": "f32", "dtype_c": None, "beta": 0,
    "use_fast_acc": True, "alignment_a": None, "alignment_b": None, "alpha": 1, "configs": None,
}  # fmt: skip
_MOST_KEYS_NOTED = 20


def is_problem_list(document: Any) -> bool:
    return any(isinstance(entry, dict) and "dtype_a" in entry for entry in _entries(document))


def read_problem_list(document: Any, listing: Listing, max_rows: int) -> ShapeList:
    if len(entries := _entries(document)) > max_rows:
        raise TooLargeError(listing.name, f"has over {max_rows:,} rows; split it")
    unread: dict[str, None] = {}
    for number, entry in enumerate(entries, start=1):
        try:
            problem = _problem(entry, listing)
        except InputError as error:
            raise InputError(f"{listing.name}, entry {number}", str(error)) from None
        listing.add(problem)
        unread |= {key: None for key in entry if key not in _REQUIRED and key not in _OPTIONAL}
    if unread:
        keys = ", ".join(map(shown, list(unread)[:_MOST_KEYS_NOTED]))
        listing.note(f"These keys were not read, as CUTLASS does not read them: {keys}.")
    return listing.finish("cutlass_problems", "holds no problems")


def _entries(document: Any) -> list[Any]:
    return document if isinstance(document, list) else [document]


def _problem(entry: Any, listing: Listing) -> Problem:
    if not isinstance(entry, dict):
        raise InputError("problem", f"got {shown(entry)}; give an object, like the others")
    given = _OPTIONAL | entry
    if missing := [key for key in _REQUIRED if given.get(key) is None]:
        raise InputError(missing[0], f"is missing; each problem needs {', '.join(_REQUIRED)}")
    if given["operation"] != "gemm":
        raise InputError("operation", f"got {shown(given['operation'])}; give gemm")
    layout = given["layout"]
    if not (isinstance(layout, str) and re.fullmatch("[tn]{3}", layout.strip().lower())):
        raise InputError(
            "layout", f"got {shown(layout)}; give t (row-major) or n for each of A, B and D, as tnt"
        )
    problem = Problem(
        given["m"], given["n"], given["k"], whole_number("batch_count", given["batch_count"]),
        _precision(given, listing), layout_of([each == "t" for each in layout.strip().lower()]),
        beta=given["beta"], fast_accum=given["use_fast_acc"],
    )  # fmt: skip
    for key, matrix in (("alignment_a", problem.a), ("alignment_b", problem.b)):
        if given[key] is not None and (
            whole_number(key, given[key]) * matrix.dtype.bytes < matrix.line_alignment
        ):
            listing.note(
                "Alignment follows from the sizes, so a lower one in the file is not used."
            )
    return problem


def _precision(given: Mapping[str, Any], listing: Listing) -> str:
    a, b, accumulator, d = (
        letter_of(key, given[key]) for key in ("dtype_a", "dtype_b", "dtype_acc", "dtype_d")
    )
    c = letter_of("dtype_c", given["dtype_c"]) if given["beta"] and given["dtype_c"] else None
    option = listing.options.precision
    tf32 = option is None or parse_precision(option).multiplied.name != "fp32"
    if tf32 and a == b == "S":
        listing.note(
            "f32 inputs are read as tf32, since CUTLASS generates tensor core kernels for them. "
            "For full precision, give the precision fp32."
        )
    return precision_of(a, b, c, accumulator, d, tf32=tf32)
