"""The least that any kernel must compute and move."""

from gemmwise.gpus import Gpu
from gemmwise.problem import Problem


def operand_bytes(problem: Problem, operand: str) -> float:
    """The bytes of `a`, `b` or `d` that a kernel touches. Empty groups' inputs are never read."""
    matrix = getattr(problem, operand)
    count = problem.matrix_count(operand)
    if problem.groups and count > 1 and operand != "d":
        count -= problem.groups.count(0)
    return float(count * matrix.rows * matrix.columns * matrix.dtype.bytes)


def epilogue_bytes(problem: Problem) -> float:
    """What the epilogue reads: C and the bias."""
    elements = problem.beta * problem.matrix_count("d") * problem.m + problem.bias
    return elements * problem.n * problem.types.c.bytes


def arithmetic_s(problem: Problem, gpu: Gpu) -> float:
    return problem.flops / gpu.peak_flops(problem.types)


def memory_s(problem: Problem, gpu: Gpu) -> float:
    moved = sum(operand_bytes(problem, operand) for operand in "abd") + epilogue_bytes(problem)
    return moved / (gpu.bandwidth_gbs * 1e9)


def roofline_s(problem: Problem, gpu: Gpu, cache: str = "cold") -> float:
    """With a warm cache, only the arithmetic is certain."""
    arithmetic = arithmetic_s(problem, gpu)
    return arithmetic if cache == "warm" else max(arithmetic, memory_s(problem, gpu))
