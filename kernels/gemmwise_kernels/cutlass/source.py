"""The CUDA source of kernels: a few types and numbers each, for the templates in `cuda/`."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TEMPLATES = Path(__file__).with_name("cuda")
_FLAGS = (
    "-std=c++17", "-shared", "--expt-relaxed-constexpr",
    # Assertions on the device would serialise the tensor core instructions.
    "-DNDEBUG",
    # Device code is optimised whatever this says.
    "-O1",
    # A static runtime would make each library several times as large.
    "-cudart=shared", "-Xlinker=-s",
    # torch has CUTLASS's symbols too, of another version.
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-strict-aliasing",
)  # fmt: skip


@dataclass(frozen=True)
class Kernel:
    """All that is fixed when a config is compiled."""

    backend: str
    target: str
    """As nvcc names it after `sm_`."""
    types: tuple[tuple[str, str], ...]
    numbers: tuple[tuple[str, int], ...]
    macros: tuple[str, ...] = ()

    @property
    def flags(self) -> tuple[str, ...]:
        return (*_FLAGS, *(f"-D{macro}" for macro in self.macros))

    @property
    def family(self) -> tuple[str, ...]:
        """Kernels can share a library if they share this."""
        return self.backend, self.target, *self.macros

    @property
    def preamble(self) -> str:
        return f'#include "{self.backend}.cuh"'

    @functools.cached_property
    def symbol(self) -> str:
        """Changes with anything that changes the binary, but for the versions of the tools."""
        content = (self.target, self.types, self.numbers, self.flags, _templates(self.backend))
        return f"{self.backend}_{hashlib.sha256(repr(content).encode()).hexdigest()[:16]}"


def source_of(kernels: Sequence[Kernel]) -> str:
    """They must be of one family."""
    lines = [kernels[0].preamble]
    for kernel in kernels:
        lines += [
            f"\nstruct Spec_{kernel.symbol} {{",
            *(f"  using {name} = {kind};" for name, kind in kernel.types),
            *(f"  static constexpr int {name} = {value};" for name, value in kernel.numbers),
            "};",
            f"GEMMWISE_EXPORT({kernel.symbol}, Spec_{kernel.symbol})",
        ]
    return "\n".join(lines) + "\n"


@functools.cache
def _templates(backend: str) -> str:
    return "".join((TEMPLATES / f"{name}.cuh").read_text() for name in ("entry", backend))
