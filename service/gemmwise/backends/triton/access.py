"""How our kernels may reach a problem's operands."""

from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import AXES, Matrix, Problem


def ragged_along_lines(problem: Problem, operand: str) -> bool:
    """Whether groups begin at arbitrary places within the operand's contiguous lines."""
    matrix: Matrix = getattr(problem, operand)
    return problem.group_axis == AXES[operand][matrix.row_major]


def access_bytes(problem: Problem, operand: str) -> int:
    """The widest aligned access through a pointer that never straddles the end of a line."""
    matrix: Matrix = getattr(problem, operand)
    if ragged_along_lines(problem, operand):
        return max(matrix.dtype.bits // 8, 1)
    return matrix.line_alignment


def tma_obstacle(problem: Problem, gpu: Gpu) -> str | None:
    """Why TMA cannot load A and B, if it cannot."""
    if gpu.arch < 90:
        return f"{gpu.name} has no TMA"
    for operand in "ab":
        if getattr(problem, operand).pitch_alignment < 16:
            return f"TMA needs ld{operand} to be a multiple of 16 bytes"
        if problem.group_axis != "k" and ragged_along_lines(problem, operand):
            return f"TMA cannot start a group within the contiguous lines of {operand.upper()}"
    return None


def tma_can_store(problem: Problem) -> bool:
    # A TMA store runs on to the next multiple of 16 bytes past the end of a line, and knows
    # nothing of where a group ends.
    return access_bytes(problem, "d") == 16 and problem.group_axis not in ("m", "n")


def converts_operands(problem: Problem) -> bool:
    """Whether an operand must be widened, or transposed in a way that tensor cores cannot."""
    is_k_major = problem.a.row_major and not problem.b.row_major
    bits = problem.a.dtype.bits
    return bits != problem.b.dtype.bits or (bits != 16 and not is_k_major)
