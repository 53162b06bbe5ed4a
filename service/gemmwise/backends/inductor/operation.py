"""Which of Inductor's operations a problem is, and which templates Inductor has for it."""

from gemmwise.backends.triton.access import access_bytes
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

KERNELS = ("tiled", "persistent", "decompose_k")
TILED, PERSISTENT, DECOMPOSE_K = range(len(KERNELS))


def operation(problem: Problem) -> str:
    """Inductor's own name for it."""
    if problem.types.is_fp8:
        return "scaled_mm"
    if problem.types.multiplied.name == "int8":
        return "int_mm"
    adds = problem.bias or problem.beta
    if problem.batch > 1:
        return "baddbmm" if adds else "bmm"
    return "addmm" if adds else "mm"


def persistent_obstacle(problem: Problem, gpu: Gpu) -> str | None:
    """Why the persistent template cannot run this problem, if it cannot."""
    name = operation(problem)
    if gpu.arch < 90:
        return f"{gpu.name} has no TMA"
    if name not in ("mm", "addmm", "scaled_mm"):
        return f"Inductor has no persistent template for {name}"
    if name == "scaled_mm" and problem.bias:
        return "Inductor's persistent template for fp8 takes no bias"
    if name == "scaled_mm" and problem.k < 32:
        return "TMA needs k to be at least 32 for fp8"
    if any(each.ld * each.strided_extent >= 2**31 for each in (problem.a, problem.b, problem.d)):
        return "the persistent template does not compile for an operand of 2^31 elements or more"
    for operand, matrix in (("A", problem.a), ("B", problem.b)):
        if access_bytes(problem, operand.lower()) < 16:
            return f"TMA needs the lines of {operand}, and their pitch, in multiples of 16 bytes"
        # The template infers the order from the strides, and gets these two cases wrong.
        if name != "scaled_mm":
            if matrix.row_major and matrix.rows == 1:
                return f"the persistent template takes a one-row {operand} for column-major"
            if not matrix.row_major and matrix.ld != matrix.rows and matrix.columns > 1:
                return f"the persistent template takes a padded column-major {operand} for rows"
    return None


def offers_persistent(problem: Problem, gpu: Gpu) -> bool:
    """On data-centre Blackwell, Inductor puts a warp-specialised template in its place."""
    replaced = gpu.arch // 10 == 10 and not problem.types.is_fp8
    return not replaced and persistent_obstacle(problem, gpu) is None
