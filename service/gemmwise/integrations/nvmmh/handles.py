"""Hardware descriptors and backend objects: pointers, as upstream's are, that carry our state."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gemmwise.backends import find_backend
from gemmwise.backends.constrained.backend import checked
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.nvmmh import enums
from gemmwise.integrations.nvmmh.structs import (
    nvmmhBackend,
    nvmmhHardwareDescriptor,
    nvmmhKernelConfiguration,
)
from gemmwise.integrations.nvmmh.targets import SPLIT_K_KIND
from gemmwise.integrations.nvmmh.translating import fields_of, problem_struct
from gemmwise.types.backends import default_properties
from gemmwise.types.checks import shown
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import as_options
from gemmwise.types.options.properties import ENUMS, Value
from gemmwise.types.problem import Problem

CALLBACKS = ("is_valid", "shared_memory", "concurrent_ctas")
"""In the order of their numbers."""
NO_LIMIT = 2**31 - 1


class PropertyError(InputError, RuntimeError):
    """Programs written for upstream expect a RuntimeError."""


@dataclass
class HardwareState:
    gpu: Gpu | str | None = None


@dataclass
class BackendState:
    name: str
    properties: dict[str, Value] = field(default_factory=dict)
    callbacks: dict[str, Callable[[Config, Problem], Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, field: str, target: object) -> "BackendState":
        name = enums.member(field, enums.NvMatmulHeuristicsTarget, target).name.lower()
        return cls(name, {"split_k_kind": SPLIT_K_KIND[name]})

    def set(self, property: object, number: int) -> None:
        try:
            options = as_options({_name_of(property): number})
            checked(find_backend(self.name), options)
        except InputError as error:
            raise PropertyError(error.field, error.reason) from None
        self.properties.update(options.properties)

    def value(self, property: object) -> Value:
        value = (default_properties(self.name) | self.properties)[_name_of(property)]
        return NO_LIMIT if value is None else value

    def number(self, property: object) -> int:
        value = self.value(property)
        return ENUMS[_name_of(property)].index(value) if isinstance(value, str) else int(value)

    def set_callback(self, name: str, callback: Callable[[Any, Any], Any] | None) -> None:
        if callback is None:
            self.callbacks.pop(name, None)
            return
        if not callable(callback):
            raise InputError(
                "callback", f"got {shown(callback)}; give a function f(config_ptr, problem_ptr)"
            )
        self.callbacks[name] = lambda config, problem: callback(
            ctypes.pointer(nvmmhKernelConfiguration(*fields_of(config, problem))),
            ctypes.pointer(problem_struct(problem)),
        )


State = TypeVar("State", HardwareState, BackendState)
_STRUCTS = {HardwareState: nvmmhHardwareDescriptor, BackendState: nvmmhBackend}
_MAKERS = {HardwareState: "createHardwareDescriptor", BackendState: "createBackend"}


def handle_of(state: State) -> Any:
    pointer = ctypes.pointer(_STRUCTS[type(state)]())
    vars(pointer)["state"] = state
    return pointer


def state_of(field: str, kind: type[State], handle: object) -> State:
    state = getattr(handle, "state", handle)
    if isinstance(handle, ctypes._Pointer) and isinstance(state, kind):
        return state
    fault = "has been destroyed" if handle and state is None else f"got {shown(handle)}"
    raise InputError(field, f"{fault}; give one from {_MAKERS[kind]}")


def destroy(field: str, kind: type[State], handle: object) -> None:
    """A second time does no harm."""
    if getattr(handle, "state", handle) is not None:
        state_of(field, kind, handle)
        vars(handle)["state"] = None


def _name_of(property: object) -> str:
    return enums.member("property", enums.NvMatmulHeuristicsBackendProperty, property).name.lower()
