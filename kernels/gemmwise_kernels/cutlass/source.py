"""A kernel's CUDA source for the templates in `cuda/`, and the functions that it exports."""

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmwise_kernels.processes.compile_pool import CannotCompileError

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

_COUNTS = (
    "m", "n", "k", "batch", "lda", "ldb", "ldd",
    "batch_stride_a", "batch_stride_b", "batch_stride_d", "splits", "swizzle", "along_m", "sms",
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


class Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _COUNTS),
        *((name, ctypes.c_double) for name in ("alpha", "beta")),
        *((name, ctypes.c_void_p) for name in ("a", "b", "c", "d", "workspace", "stream")),
    )


class Entry(ctypes.Structure):
    """As `cuda/entry.cuh` declares it. `refusal` and `launch` give an error's text, or None."""

    _fields_ = (
        ("shared_bytes", ctypes.c_int64),
        ("refusal", ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.POINTER(Call))),
        ("workspace_bytes", ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(Call))),
        ("launch", ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.POINTER(Call))),
    )


def load_entry(library: Path, symbol: str) -> Entry:
    try:
        describe = ctypes.CDLL(str(library))[symbol]
    except OSError as error:
        raise CannotCompileError(
            f"cannot load {library}: {error}; put the lib folder of the CUDA toolkit that built it "
            "on LD_LIBRARY_PATH, or delete it to have it built again"
        ) from None
    entry = Entry()
    describe.restype = None
    describe(ctypes.byref(entry))
    return entry
