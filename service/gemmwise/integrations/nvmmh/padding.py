"""Sizes that a target's kernels cannot load, which upstream answers for like any others."""

import dataclasses

from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import find_gpu
from gemmwise.integrations.notices import warn_once
from gemmwise.integrations.nvmmh.answering import Question
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem

_LINE_BITS = 128


def as_run(problem: Problem, question: Question) -> Problem:
    """With the lines of A and B padded, if the caller has no other way to run it."""
    if _runs(problem, question):
        return problem
    order, types = problem.order, problem.types
    lines = "k" if order.a_row_major else "m", "n" if order.b_row_major else "k"
    step = _LINE_BITS // min(types.a.bits, types.b.bits)
    sizes = {name: -(-getattr(problem, name) // step) * step for name in lines}
    padded = dataclasses.replace(problem, **sizes)
    if not _runs(padded, question):
        return problem
    warn_once(
        f"padded for {question.backend}",
        f"{question.backend} cannot load {problem} as it is, so answers are for {padded}; "
        "pad such operands to lines of 16 bytes.",
    )
    return padded


def _runs(problem: Problem, question: Question) -> bool:
    try:
        find_backend(question.backend).check_problem(problem, find_gpu(question.gpu))
    except InputError:
        return False
    return True
