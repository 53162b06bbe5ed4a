"""Whether to pad unaligned sizes, which Inductor otherwise decides by timing both ways."""

import math
from typing import Any

from torch._inductor import config as inductor_config

from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.inductor.guide import Guide
from gemmwise.integrations.inductor.problems import allows_tf32
from gemmwise.integrations.inductor.steering import gpu_of
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.tensors import Operand, problem_of

_LEAST_GAIN = 1.1
_COPY_SHARE_OF_BANDWIDTH = 0.8
_LAUNCH_S = 3e-6


def is_worthwhile(guide: Guide, a: Any, b: Any) -> bool | None:
    if inductor_config.force_shape_pad or not (guide.pins and (gpu := gpu_of(a.device))):
        return None
    # Padding a dynamic size would be decided by its first value.
    if not all(type(size) is int for t in (a, b) for size in (*t.shape, *t.stride())):
        return False
    try:
        operands = (Operand(each.dtype, each.shape, each.stride()) for each in (a, b))
        problem = problem_of(*operands, tf32=allows_tf32())
        padded = _padded(problem)
        padded_s = _best_s(guide, padded, gpu) + _copying_s(problem, padded, gpu)
        return _best_s(guide, problem, gpu) > _LEAST_GAIN * padded_s
    except InputError:
        return False


def _padded(problem: Problem) -> Problem:
    unit = 16 * 8 // problem.a.dtype.bits
    m, n, k = (
        size if size == 1 else math.ceil(size / unit) * unit
        for size in (problem.m, problem.n, problem.k)
    )
    return Problem(m, n, k, problem.batch, problem.precision, problem.layout)


def _copying_s(problem: Problem, padded: Problem, gpu: Gpu) -> float:
    """Each padded operand is copied in, and a padded result is copied out."""
    bytes_per_s = _COPY_SHARE_OF_BANDWIDTH * gpu.bandwidth_gbs * 1e9
    return sum(
        _LAUNCH_S + 2 * problem.batch * new.rows * new.columns * new.dtype.bytes / bytes_per_s
        for old, new in ((problem.a, padded.a), (problem.b, padded.b), (problem.d, padded.d))
        if (old.rows, old.columns) != (new.rows, new.columns)
    )


def _best_s(guide: Guide, problem: Problem, gpu: Gpu) -> float:
    ranking = guide.ranking(problem, gpu, lambda config: guide.tma or config.kernel != "persistent")
    return min(entry.runtime_s for entry in (*ranking.configs, ranking.vendor) if entry)
