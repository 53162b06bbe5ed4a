"""The pin mode: leaving Inductor one choice, which it then takes untimed."""

import functools
import math
from collections.abc import Callable
from typing import Any

from torch._inductor import config as inductor_config
from torch._inductor.select_algorithm import ExternKernelCaller
from torch._inductor.virtualized import V

from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.inductor.policy import Policy
from gemmwise.integrations.inductor.problems import allows_tf32, gpu_of
from gemmwise.integrations.inductor.shortlist import Pick, pick_of
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.tensors import Operand, problem_of

# The inputs into whose loads Inductor may fuse, under each name that they have had.
_FUSIBLE_INPUTS = {"allowed_prologue_inps", "load_input_fusion_allowed_inputs"}
_LEAST_GAIN = 1.1
_COPY_SHARE_OF_BANDWIDTH = 0.8
_LAUNCH_S = 3e-6


def narrowed(choices: list[Any]) -> list[Any] | None:
    """Our pick, or else cuBLAS, which is Inductor's first external choice."""
    if pinned := [choice for choice in choices if pick_of(choice)]:
        return pinned[:1]
    is_gemm = any("ktc" in getattr(choice, "annotations", {}) for choice in choices)
    return vendor_among(choices) if is_gemm and gpu_of(choices[0].layout.device) else None


def vendor_among(choices: list[Any]) -> list[Any]:
    return [choice for choice in choices if isinstance(choice, ExternKernelCaller)][:1]


def limit_fusion(choices: list[Any]) -> None:
    """Inductor fuses into a lone choice untried, and fails if shared memory then runs out."""
    for choice in choices:
        if (pick := pick_of(choice)) and pick.config.kernel != "decompose_k":
            for name in _FUSIBLE_INPUTS & vars(choice).keys():
                setattr(choice, name, type(getattr(choice, name))())
            if _epilogue_may_not_fit(pick):
                choice.output_node = functools.partial(_unfused, choice.output_node)


def _unfused(make_node: Callable[[], Any]) -> Any:
    node = make_node()
    V.graph.no_fuse_buffer_names.add(node.get_name())
    return node


def _epilogue_may_not_fit(pick: Pick) -> bool:
    """Other kernels' epilogues reuse the pipeline's buffers."""
    problem, config = pick.gemm.problem, pick.config
    is_one_step = problem.k <= config.tile_k
    if config.kernel == "persistent":
        return is_one_step or problem.types.is_fp8
    panels = (config.tile_m + config.tile_n) * config.tile_k * problem.a.dtype.bytes
    fp32_tile = config.tile_m * config.tile_n * 4
    return is_one_step and panels + fp32_tile > pick.gpu.smem_per_block_kib * 1024


def should_pad(policy: Policy, a: Any, b: Any) -> bool | None:
    """Whether to pad unaligned sizes, which Inductor otherwise decides by timing both ways."""
    if inductor_config.force_shape_pad or not (policy.pins and (gpu := gpu_of(a.device))):
        return None
    # Padding a dynamic size would be decided by its first value.
    if not all(type(size) is int for t in (a, b) for size in (*t.shape, *t.stride())):
        return False
    try:
        operands = (Operand(each.dtype, each.shape, each.stride()) for each in (a, b))
        problem = problem_of(*operands, tf32=allows_tf32())
        padded = _padded(problem)
        padded_s = _best_s(policy, padded, gpu) + _copying_s(problem, padded, gpu)
        return _best_s(policy, problem, gpu) > _LEAST_GAIN * padded_s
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


def _best_s(policy: Policy, problem: Problem, gpu: Gpu) -> float:
    ranking = policy.ranking(
        problem, gpu, lambda config: policy.tma or config.kernel != "persistent"
    )
    return min(entry.runtime_s for entry in (*ranking.configs, ranking.vendor) if entry)
