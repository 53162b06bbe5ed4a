"""The methods of an interface that make and change descriptors, backends and problems."""

from collections.abc import Callable
from typing import Any

from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.integrations.nvmmh import buffers, enums, structs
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
from gemmwise.types.checks import whole_number

_SUCCESS = 1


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
        _state(backend).set(property, buffers.read_integer(value, value_size))
        return True

    def getBackendProperty(
        self,
        backend: Any,
        property: NvMatmulHeuristicsBackendProperty,
        buffer: Any,
        buffer_size: int,
    ) -> int:
        """Write the value into `buffer`, and return the status 1."""
        buffers.write_integer(buffer, buffer_size, _state(backend).number(property))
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
