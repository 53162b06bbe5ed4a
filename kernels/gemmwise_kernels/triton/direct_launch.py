"""Calling Triton's C launcher directly, since the Python around it costs more than the launch.

All that the kernels use of Triton's private interfaces is here.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton

from gemmwise_kernels.triton.releases import NEWEST_KNOWN_TRITON, release_of

# Takes the grid, then the arguments.
Run = Callable[..., object]
# From a tensor and its extents and strides, the kernel arguments that describe it to TMA.
Describe = Callable[[torch.Tensor, list[int], list[int]], tuple[object, ...]]


def is_possible(compiled: Any) -> bool:
    """A sanitizer or a profiler gives the kernel further arguments, which only Triton knows."""
    if release_of(triton.__version__) > NEWEST_KNOWN_TRITON:
        return False
    metadata = compiled.metadata
    return not (
        metadata.instrumentation_mode
        or metadata.global_scratch_size
        or metadata.profile_scratch_size
    )


def runner(compiled: Any, device_index: int) -> Run:
    """The functions hold `compiled`, since from Triton 3.8 on its code is unloaded with it."""
    launcher = compiled.run
    launch = launcher.launch
    if inspect.isfunction(launch):  # A wrapper that would fill the descriptors.
        launch = inspect.getclosurevars(launch).nonlocals["launcher"]
    current_stream = triton.runtime.driver.active.get_current_stream
    flags = False, compiled.metadata.launch_pdl  # Cooperative, dependent.
    no_scratch, metadata_and_no_hooks = (None, None), (compiled.packed_metadata, None, None, None)

    fixed: tuple[object, ...]
    # In both, the last None holds the place of the constant `S`.
    if hasattr(launcher, "kernel_signature"):  # From Triton 3.7 on, one launcher serves all.
        signature = launcher.arg_annotations, launcher.kernel_signature
        fixed = (*flags, *metadata_and_no_hooks, *no_scratch, *signature)
        return lambda grid, *arguments: launch(
            *grid, current_stream(device_index), compiled.function, *fixed, (*arguments, None)
        )
    fixed = (*flags, *no_scratch, *metadata_and_no_hooks)
    return lambda grid, *arguments: launch(
        *grid, current_stream(device_index), compiled.function, *fixed, *arguments, None
    )


def describers(compiled: Any) -> tuple[Describe, ...]:
    return tuple(map(_describer, getattr(compiled.metadata, "tensordesc_meta", None) or ()))


def _describer(box: dict[str, Any]) -> Describe:
    from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

    utils = triton.runtime.driver.active.utils
    fill = getattr(utils, "fill_tma_descriptor_tiled", None) or utils.fill_tma_descriptor
    element = TMA_DTYPE_DEVICE_TO_HOST[box["elem_type"]]
    layout = (box["swizzle"], box["elem_size"], element, box["block_size"])
    pad_with_zeros = 0
    return lambda tensor, extents, strides: (
        fill(tensor.data_ptr(), *layout, extents, strides, pad_with_zeros),
        *extents,
        *strides,
    )
