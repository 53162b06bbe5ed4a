"""Native matmul: a reduction around `tl.dot`, with no template.

Its list of configs lives in the compile workers, where no hook reaches. But a kernel can be
given one fixed config, and Inductor times rival kernels on their first run.
"""

from collections.abc import Callable
from typing import Any

from torch._inductor import config as inductor_config
from torch._inductor.codegen.triton import FixedTritonConfig
from torch._inductor.virtualized import V

from gemmwise.integrations.inductor.policy import Policy
from gemmwise.integrations.inductor.problems import allows_tf32, gpu_of, hinted
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.tensors import precision_of

# Fused code can make a tensor of all three sides, and Triton allows none that is larger.
_MOST_BLOCK_ELEMENTS = 2**20


def kernels(
    policy: Policy, features: Any, arguments: Any, create: Callable[[dict[str, Any]], Any]
) -> list[Any] | None:
    if not (inductor_config.triton.native_matmul and (dots := _dots(features))):
        return None
    if len(dots) > 1 or not (gpu := gpu_of(dots[0].get_device())):
        return None
    if not _may_fix_config(policy, features):
        return None
    sizes = dict(zip(arguments[0], hinted(list(arguments[0].values())), strict=True))
    operand = dots[0].node.data.src_dtype
    loads = [V.graph.get_dtype(read.name).itemsize for read in dots[0].read_writes.reads]
    least, *others = sorted(loads) or [0]
    precision = precision_of(operand, operand, tf32=allows_tf32())
    batch_axis = next((axis for axis in sizes if axis.startswith("z")), "")
    problem = Problem(sizes["y"], sizes["x"], sizes["r0_"], sizes.get(batch_axis, 1), precision)

    def is_usable(config: Config) -> bool:
        # A fixed config has no stand-in, so it must fit however the fused loads are buffered.
        narrow, wide = sorted((config.tile_m, config.tile_n))
        loaded = least * narrow + max(sum(others), least) * wide
        computed = (narrow + wide) * operand.itemsize
        needed = (loaded * config.stages + computed) * config.tile_k
        return (
            config.kernel == "tiled"
            and needed <= gpu.smem_per_block_kib * 1024
            and narrow * wide * config.tile_k <= _MOST_BLOCK_ELEMENTS
        )

    ranking = policy.ranking(problem, gpu, is_usable, count=policy.wide_top_k)
    made = [create(_fixed(entry.config, batch_axis)) for entry in ranking.configs]
    for rival in made[1:]:
        rival.must_keep_buffers = made[0].must_keep_buffers
    return made


def _may_fix_config(policy: Policy, features: Any) -> bool:
    # Torch 2.16 can fuse a reduction over the result's rows, which is wrong in a narrower tile.
    schedule = features.node_schedule
    if len(getattr(features, "indexing_node_schedule", schedule)) > len(schedule):
        return False
    # Our tile depends on the size of the batch.
    if getattr(inductor_config, "batch_invariant", False):
        return False
    # Rivals are timed on their first run, and only by the Python wrapper.
    return policy.pins or not (V.graph.cpp_wrapper or inductor_config.deterministic)


def _dots(features: Any) -> list[Any]:
    return [node for node in features.reduction_nodes() if node.is_native_matmul()]


def _fixed(config: Config, batch_axis: str) -> dict[str, Any]:
    blocks = {"YBLOCK": config.tile_m, "XBLOCK": config.tile_n, "R0_BLOCK": config.tile_k}
    blocks |= {f"{batch_axis.upper()}BLOCK": 1} if batch_axis else {}
    launch = {"num_warps": config.warps, "num_stages": config.stages}
    return {
        "fixed_config": FixedTritonConfig(blocks | launch),
        "override_persistent_reduction": False,
        "override_cooperative_reduction": False,
    }
