"""Running a config through CUDA's driver."""

import ctypes
import functools
import threading
from typing import Any

import torch

from gemmwise.backends.base import LINE_BYTES, WARPS_PER_GROUP
from gemmwise.backends.hopper.layout import SMEM_BYTES
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Matrix, Problem
from gemmwise_kernels.hopper.arguments import (
    TENSOR_MAP_ALIGNMENT,
    TENSOR_MAP_BYTES,
    Arguments,
    Box,
    cluster_of,
    make_plan,
)
from gemmwise_kernels.hopper.compiling import SYMBOL, Variant, checked, cubin_of
from gemmwise_kernels.processes.compile_pool import CannotCompileError
from gemmwise_kernels.triton.launcher import in_context
from gemmwise_kernels.triton.tensors import Operands

_ELEMENT_BYTES = 2
_WARP_SIZE = 32


@functools.cache
def _driver() -> Any:
    """Imported late, since `matmul` works without it."""
    from cuda.bindings import driver

    return driver


@functools.cache
def load(variant: Variant, device_index: int) -> Any:
    """The device's context must be current."""
    try:
        cubin, cuda = cubin_of(variant), _driver()
        module = checked(cuda.cuModuleLoadData(cubin))
    except (GemmwiseError, OSError) as error:
        # Every legal config compiles, so NVRTC, its cache or the driver is at fault.
        raise CannotCompileError(f"the hopper kernel cannot be built here: {error}") from None
    function = checked(cuda.cuModuleGetFunction(module, SYMBOL.encode()))
    most_smem = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(cuda.cuFuncSetAttribute(function, most_smem, SMEM_BYTES))
    return function


class HopperLauncher:
    """A legal config bound to a problem and a device. It checks nothing.

    A call takes only addresses from its tensors, so they may be other views of such memory.
    """

    def __init__(self, problem: Problem, config: Config, like: Operands) -> None:
        self._device_index = like.d.get_device()
        # Calls share the arguments, until the driver has copied them.
        self._lock = threading.Lock()
        in_context(self._device_index, self._prepare, problem, config, like)

    def _prepare(self, problem: Problem, config: Config, like: Operands) -> None:
        variant, cluster = Variant.of(problem, config, like.alpha != 1), cluster_of(problem, config)
        self._function, cuda = load(variant, self._device_index), _driver()
        at_once = torch.cuda.get_device_properties(self._device_index).multi_processor_count
        if attributes := _clustered(cluster):
            lone = _launch_config(config, cluster, attributes)
            at_once = max(checked(cuda.cuOccupancyMaxActiveClusters(self._function, lone)), 1)
        plan = make_plan(problem, config, variant, at_once)
        grid = plan.clusters * cluster[0], *cluster[1:]
        self._launch = _launch_config(config, grid, [*attributes, _starting_early()])

        memory = ctypes.create_string_buffer(ctypes.sizeof(Arguments) + TENSOR_MAP_ALIGNMENT)
        skip = -ctypes.addressof(memory) % TENSOR_MAP_ALIGNMENT
        self._arguments = arguments = Arguments.from_buffer(memory, skip)
        arguments.scalars[:] = plan.scalars
        self._parameters = ctypes.c_void_p(ctypes.addressof(arguments))
        self._maps = []
        for place, box in zip(arguments.maps, plan.boxes, strict=True):
            encoded = _tensor_map(getattr(problem, box.operand), getattr(like, box.operand), box)
            ctypes.memmove(place, encoded.getPtr(), TENSOR_MAP_BYTES)
            view = cuda.CUtensorMap(_ptr=ctypes.addressof(place))
            self._maps.append((view, "abd".index(box.operand)))

    def __call__(self, operands: Operands) -> None:
        in_context(self._device_index, self._enqueue, operands)

    def _enqueue(self, operands: Operands) -> None:
        cuda, arguments, launch = _driver(), self._arguments, self._launch
        addresses = operands.a.data_ptr(), operands.b.data_ptr(), operands.d.data_ptr()
        with self._lock:
            for tensor_map, index in self._maps:
                checked(cuda.cuTensorMapReplaceAddress(tensor_map, addresses[index]))
            arguments.bias = None if operands.bias is None else operands.bias.data_ptr()
            arguments.alpha = operands.alpha
            launch.hStream = torch._C._cuda_getCurrentRawStream(self._device_index)
            parameters = ctypes.addressof(self._parameters)
            checked(cuda.cuLaunchKernelEx(launch, self._function, parameters, 0))


def _clustered(cluster: tuple[int, int, int]) -> list[Any]:
    attribute = _driver().CUlaunchAttribute()
    attribute.id = _driver().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    sides = attribute.value.clusterDim
    sides.x, sides.y, sides.z = cluster
    return [attribute] if max(cluster) > 1 else []


def _starting_early() -> Any:
    """The kernel sets itself up while the previous one ends."""
    attribute, names = _driver().CUlaunchAttribute(), _driver().CUlaunchAttributeID
    attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


def _launch_config(config: Config, grid: tuple[int, ...], attributes: list[Any]) -> Any:
    launch = _driver().CUlaunchConfig()
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = grid
    launch.blockDimX = (config.warps + WARPS_PER_GROUP) * _WARP_SIZE
    launch.blockDimY = launch.blockDimZ = 1
    launch.sharedMemBytes = SMEM_BYTES
    launch.attrs, launch.numAttrs = attributes, len(attributes)
    return launch


def _tensor_map(matrix: Matrix, tensor: torch.Tensor, box: Box) -> Any:
    cuda = _driver()
    wide, narrow = cuda.cuuint64_t, cuda.cuuint32_t
    swizzles, promotions = cuda.CUtensorMapSwizzle, cuda.CUtensorMapL2promotion
    is_whole_line = box.extent * _ELEMENT_BYTES == LINE_BYTES
    encoded = cuda.cuTensorMapEncodeTiled(
        cuda.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
        2,
        tensor.data_ptr(),
        [wide(matrix.contiguous_extent), wide(matrix.strided_extent)],
        [wide(matrix.ld * _ELEMENT_BYTES)],
        [narrow(box.extent), narrow(box.lines)],
        [narrow(1), narrow(1)],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        swizzles.CU_TENSOR_MAP_SWIZZLE_128B
        if is_whole_line
        else swizzles.CU_TENSOR_MAP_SWIZZLE_NONE,
        promotions.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return checked(encoded)
