"""Decompose-K: a cuBLAS bmm over equal parts of k, with fp32 output, and then a sum."""

import dataclasses
import math

import numpy as np

from gemmwise.backends.inductor.operation import operation
from gemmwise.backends.inductor.releases import NEWEST_TESTED_TORCH, Release, longest_part
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

# cuBLAS picks the real tile. This one is typical of its choices for a small m and n.
NOMINAL = Config("decompose_k", 64, 64, 64, stages=4, warps=4)

_LEAST_DEPTH = 32
_LEAST_PART = 128
_MOST_SPLITS = 65535


def decompose_k(split_k: int) -> Config:
    return dataclasses.replace(NOMINAL, split_k=split_k)


def is_deep(problem: Problem, times: int = 1) -> bool:
    """Whether this is a plain mm, with k so far above m and n that Inductor would split it."""
    least_k = times * _LEAST_DEPTH * max(problem.m, problem.n)
    return problem.k >= least_k and operation(problem) == "mm"


def k_splits(problem: Problem, release: Release = NEWEST_TESTED_TORCH) -> list[int]:
    """The splits that Inductor offers, in its order: first parts of 2^i, then multiples of 32."""
    if not is_deep(problem):
        return []
    k = problem.k
    most = min(k // max(problem.m, problem.n, _LEAST_PART), _MOST_SPLITS)
    # Divisors come in pairs, so even the largest k needs only 46,340 trials.
    trials = np.arange(2, min(most, math.isqrt(k)) + 1)
    small = trials[k % trials == 0].tolist()
    splits = {*small, *(k // split for split in small if k // split <= most)}
    if longest := longest_part(release):
        splits = {split for split in splits if k // split <= longest}
    return sorted(splits, key=lambda s: ((k // s).bit_count() > 1, k // s % 32 > 0, s))
