"""Leaving Inductor one choice, which it then takes untimed."""

import functools
from collections.abc import Callable
from typing import Any

from torch._inductor.select_algorithm import ExternKernelCaller
from torch._inductor.virtualized import V

from gemmwise.integrations.inductor.shortlist import Pick, pick_of
from gemmwise.integrations.inductor.steering import gpu_of

# The inputs into whose loads Inductor may fuse, under each name that they have had.
_FUSIBLE_INPUTS = {"allowed_prologue_inps", "load_input_fusion_allowed_inputs"}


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
    problem, config = pick.posed.problem, pick.config
    is_one_step = problem.k <= config.tile_k
    if config.kernel == "persistent":
        return is_one_step or problem.types.is_fp8
    panels = (config.tile_m + config.tile_n) * config.tile_k * problem.a.dtype.bytes
    fp32_tile = config.tile_m * config.tile_n * 4
    return is_one_step and panels + fp32_tile > pick.gpu.smem_per_block_kib * 1024
