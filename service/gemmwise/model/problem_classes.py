"""The classes by which accuracy is reported."""

from gemmwise.types.problem import Problem

MAIN_CLASS = "bf16 TN aligned mm"

_ALIGNED_BYTES = 16
_PRECISION_NAMES = {
    "TST": "bf16", "HSH": "fp16", "SFS": "tf32", "SSS": "fp32", "DDD": "fp64",
}  # fmt: skip


def problem_class(problem: Problem) -> str:
    """Named for the first way in which the problem differs from the main class."""
    types = problem.types
    if problem.groups or problem.batch > 1:
        return "grouped mm" if problem.groups else "bmm"
    if types.a.bits != types.b.bits:
        return f"{types.b.name} weights"
    if types.a.bits == 8:
        return "int8" if types.a.name == "int8" else "fp8"
    if problem.precision != "TST":
        return _PRECISION_NAMES.get(problem.precision, f"{types.a.name} to {types.d.name}")
    if min(problem.a.pitch_alignment, problem.b.pitch_alignment) < _ALIGNED_BYTES:
        return "bf16 unaligned inputs"
    if problem.d.pitch_alignment < _ALIGNED_BYTES:
        return "bf16 unaligned output"
    if problem.layout != "TN_ROW_MAJOR":
        return f"bf16 {problem.layout[:2]}" if problem.d.row_major else "bf16 column-major output"
    return "bf16 epilogue" if problem.bias or problem.beta or problem.activation else MAIN_CLASS
