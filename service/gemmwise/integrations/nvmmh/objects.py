"""The methods of an interface that make and change descriptors, backends and problems."""

import ctypes
import sys
from collections.abc import Callable
from numbers import Integral
from typing import Any

from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.integrations.nvmmh import enums, structs
from gemmwise.integrations.nvmmh.enums import (
    NvMatmulHeuristicsBackendProperty,
    NvMatmulHeuristicsBackendPropertyCallbackKind,
    NvMatmulHeuristicsDependencyConfiguration,
    NvMatmulHeuristicsMatmulLayout,
    NvMatmulHeuristicsNvidiaGpu,
    NvMatmulHeuristicsTarget,
)
from gemmwise.integrations.nvmmh.handles import (
    CALLBACKS,
    BackendState,
    HardwareState,
    destroy,
    handle_of,
    state_of,
)
from gemmwise.types.checks import shown, whole_number
from gemmwise.types.errors import InputError

_SUCCESS = 1
_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
_WIDEST = 8


class Objects:
    nvmmhKernelConfiguration = structs.nvmmhKernelConfiguration
    nvmmhMatmulProblem = structs.nvmmhMatmulProblem
    nvmmhHardwareDescriptor = structs.nvmmhHardwareDescriptor
    nvmmhBackend = structs.nvmmhBackend

    _url: str | None

    def makeNvMatmulHeuristicsProblem(
        self,
        m: int,
        n: int,
        k: int,
        matmulLayout: NvMatmulHeuristicsMatmulLayout,
        batch_size: int = 1,
    ) -> structs.nvmmhMatmulProblem:
        sizes = {"m": m, "n": n, "k": k, "batch_size": batch_size}
        return structs.nvmmhMatmulProblem(
            *(whole_number(name, size, low=0) for name, size in sizes.items()),
            enums.member("matmulLayout", NvMatmulHeuristicsMatmulLayout, matmulLayout),
        )

    def getDependencyConfiguration(self) -> NvMatmulHeuristicsDependencyConfiguration:
        """The CUDA driver is loaded only to find out which GPU is meant, if none is named."""
        return NvMatmulHeuristicsDependencyConfiguration.RUNTIME_LOAD

    def createHardwareDescriptor(self) -> Any:
        """Until it is given a GPU, it stands for the default one."""
        return handle_of(HardwareState())

    def destroyHardwareDescriptor(self, descriptor: Any) -> None:
        destroy("descriptor", HardwareState, descriptor)

    def setHardwarePredefinedGpu(
        self, descriptor: Any, gpu: NvMatmulHeuristicsNvidiaGpu | Gpu | str
    ) -> None:
        """Any name that Gemmwise knows will do too, as will a custom GPU."""
        state = state_of("descriptor", HardwareState, descriptor)
        if not isinstance(gpu, Gpu | str):
            gpu = enums.member("gpu", NvMatmulHeuristicsNvidiaGpu, gpu).name
        # A server may know more names.
        state.gpu = gpu if self._url else find_gpu(gpu)

    def createBackend(self, target: NvMatmulHeuristicsTarget) -> Any:
        """Its properties and callbacks act through `getEx`."""
        return handle_of(BackendState.of("target", target))

    def destroyBackend(self, backend: Any) -> None:
        destroy("backend", BackendState, backend)

    def setBackendValueProperty(
        self, backend: Any, property: NvMatmulHeuristicsBackendProperty, value: Any, value_size: int
    ) -> bool:
        """`value` is an integer, or a buffer or pointer that holds one of `value_size` bytes."""
        _state(backend).set(property, _read_integer(value, value_size))
        return True

    def getBackendProperty(
        self,
        backend: Any,
        property: NvMatmulHeuristicsBackendProperty,
        buffer: Any,
        buffer_size: int,
    ) -> int:
        """Write the value into `buffer`, and return the status 1."""
        _write_integer(buffer, buffer_size, _state(backend).number(property))
        return _SUCCESS

    def getBackendStringProperty(
        self, backend: Any, property: NvMatmulHeuristicsBackendProperty
    ) -> str:
        """A kind's name, or else the number."""
        value = _state(backend).value(property)
        return value.upper() if isinstance(value, str) else str(int(value))

    def setBackendCallbackProperty(
        self,
        backend: Any,
        callback_kind: NvMatmulHeuristicsBackendPropertyCallbackKind,
        callback: Callable[[Any, Any], Any] | None,
    ) -> bool:
        """It is called as `callback(config_ptr, problem_ptr)`. None removes it."""
        kinds = NvMatmulHeuristicsBackendPropertyCallbackKind
        name = CALLBACKS[enums.member("callback_kind", kinds, callback_kind)]
        _state(backend).set_callback(name, callback)
        return True


def _state(backend: object) -> BackendState:
    return state_of("backend", BackendState, backend)


def _read_integer(value: Any, size: int) -> int:
    size = whole_number("value_size", size, high=_WIDEST)
    if isinstance(value, Integral):
        return int(value)
    return int.from_bytes(_bytes_of("value", value, size), sys.byteorder, signed=True)


def _write_integer(buffer: Any, size: int, number: int) -> None:
    size = min(whole_number("buffer_size", size), _WIDEST)
    room = _bytes_of("buffer", buffer, size)
    if room.readonly:
        raise InputError("buffer", "is immutable; give ctypes.create_string_buffer(4)")
    try:
        room[:] = number.to_bytes(size, sys.byteorder, signed=True)
    except OverflowError:
        raise InputError("buffer_size", f"is too small for {number}; give {_WIDEST}") from None


def _bytes_of(field: str, value: Any, size: int) -> memoryview:
    if isinstance(value, _REFERENCE):
        value = value._obj
    elif isinstance(value, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        if not (address := ctypes.cast(value, ctypes.c_void_p).value):
            raise InputError(field, "is a null pointer; give ctypes.byref(ctypes.c_int32())")
        if isinstance(value, ctypes._Pointer) and ctypes.sizeof(value.contents) > 1:
            value = value.contents
        else:
            value = (ctypes.c_char * size).from_address(address)
    try:
        view = memoryview(value).cast("B")
    except TypeError:
        raise InputError(
            field, f"got {shown(value)}; give a buffer, such as ctypes.byref(ctypes.c_int32())"
        ) from None
    if len(view) < size:
        raise InputError(f"{field}_size", f"is {size}, but the {field} has {len(view)} bytes")
    return view[:size]
