"""Binaries as functions to call, on a GPU or in Triton's interpreter.

On a GPU this goes straight to Triton's C launcher, since the Python around it costs more than
the launch. That ties this file to one Triton release.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmwise_kernels._binary import Binary
from gemmwise_kernels._compile import Constants, compile_binary, kernel_of

INTERPRETED = bool(triton.knobs.runtime.interpret)

# From a tensor and its extents and strides, the kernel arguments that describe it to TMA.
Describe = Callable[[torch.Tensor, list[int], list[int]], tuple[object, ...]]


class Loaded(NamedTuple):
    run: Callable[..., object]
    """Takes the grid, then the arguments."""
    describers: tuple[Describe, ...]
    """One for each of the binary's sources that has a box."""


def device_arch(device: torch.device) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


@functools.cache
def load(binary: Binary, device: torch.device) -> Loaded:
    if INTERPRETED:
        return _interpreted(binary)
    compiled = compile_binary(binary, device_arch(device))
    with torch.cuda.device(device):
        launch = compiled.run.launch
    boxes = getattr(compiled.metadata, "tensordesc_meta", None) or ()
    if boxes:
        launch = inspect.getclosurevars(launch).nonlocals["launcher"]
    # After the two flags: no scratch memory, the metadata, and no hooks.
    fixed = (
        *(compiled.function, False, compiled.metadata.launch_pdl),
        *(None, None, compiled.packed_metadata, None, None, None),
    )
    current_stream, index = triton.runtime.driver.active.get_current_stream, device.index

    def run(grid: tuple[int, int, int], *arguments: object) -> None:
        # The last None holds the place of the constant `S`.
        launch(*grid, current_stream(index), *fixed, *arguments, None)

    return Loaded(run, tuple(map(_describer, boxes)))


def _describer(box: dict[str, Any]) -> Describe:
    fill = triton.runtime.driver.active.utils.fill_tma_descriptor
    element = TMA_DTYPE_DEVICE_TO_HOST[box["elem_type"]]
    layout = (box["swizzle"], box["elem_size"], element, box["block_size"])
    pad_with_zeros = 0
    return lambda tensor, extents, strides: (
        fill(tensor.data_ptr(), *layout, extents, strides, pad_with_zeros),
        *extents,
        *strides,
    )


def _interpreted(binary: Binary) -> Loaded:
    def describer(box: list[int]) -> Describe:
        return lambda tensor, extents, strides: (TensorDescriptor(tensor, extents, strides, box),)

    kernel, constants = kernel_of(binary), Constants(binary.spec)
    return Loaded(
        lambda grid, *arguments: kernel[grid](*arguments, constants),
        tuple(describer(list(source.box)) for source in binary.sources if source.box),
    )
