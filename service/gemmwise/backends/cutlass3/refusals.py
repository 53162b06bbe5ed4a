"""The problems that CUTLASS 3.x's builders have no kernel for, and what to use instead."""

from collections.abc import Iterator

from gemmwise.backends import cutlass
from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES
from gemmwise.backends.cuda.backend import Refusal
from gemmwise.backends.cuda.kernels import is_fp4
from gemmwise.backends.cuda.rules import narrowest_load
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_INPUTS = ("HHS", "HHH", "TTS", "SSF", "BBI", "QQS", "QRS", "RQS", "RRS", "OOS")


def refusals(problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
    types = problem.types
    instead = f"use the {'cutlass' if cutlass.has_kernel(types) else 'generic'} backend"
    yield (
        "gpu",
        gpu.arch // 10 not in (9, 10, 12),
        f"the cutlass3 backend is for Hopper and Blackwell, but {gpu.name} is sm{gpu.arch}; "
        + instead,
    )
    cause = _missing_precision(problem, gpu)
    yield "precision", cause, f"the cutlass3 backend has no kernel for {types}: {cause}; {instead}"
    yield "groups", problem.groups, "CUTLASS has other kernels for them; use generic or triton"
    if is_fp4(problem) or (gpu.arch // 10 != 10 and types.a.bits == 8):
        is_tn = problem.a.row_major and not problem.b.row_major
        reason = f"{gpu.name} takes {types.a.bits}-bit inputs only as TN; give that"
        yield "layout", not is_tn, reason
    least = MIN_ASYNC_COPY_BYTES if gpu.arch == 90 else 16
    yield (
        "problem",
        narrowest_load(problem) < least,
        f"on {gpu.name}, cutlass3 needs lda, ldb and the lengths of A's and B's lines to be "
        f"multiples of {least} bytes; "
        + ("pad to multiples of 32" if is_fp4(problem) else f"pad them, or {instead}"),
    )


def _missing_precision(problem: Problem, gpu: Gpu) -> str | None:
    types = problem.types
    letters = cutlass.input_letters(types)
    if gpu.arch >= 120 and not (types.is_fp8 or is_fp4(problem)):
        return f"on {gpu.name} it multiplies only fp8 and fp4"
    if (types.multiplied.name, gpu.arch) == ("int8", 103) or types.multiplied.bits >= 64:
        instruction = "wgmma" if gpu.arch == 90 else "tcgen05"
        return f"{gpu.name}'s {instruction} does not multiply {types.multiplied.name}"
    if letters in _INPUTS:
        return None
    if letters == "SSS":
        return "it multiplies fp32 inputs only as tf32 (SFS)"
    if types.a != types.b:
        return f"it does not mix {types.a.name} with {types.b.name}"
    return f"it does not sum {types.a.name} in {types.compute.name}"
