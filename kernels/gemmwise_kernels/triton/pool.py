"""Compiling many binaries at once. Needs no GPU."""

from dataclasses import dataclass

from gemmwise_kernels.processes.compile_pool import Compilers
from gemmwise_kernels.triton.binary import Binary

# Most take a second or two, so this only ends a compiler that is stuck.
COMPILE_LIMIT_S = 300.0


@dataclass(frozen=True)
class Compiled:
    smem_bytes: int = 0
    failure: str | None = None


class CompilePool(Compilers[Binary, Compiled]):
    """Fills Triton's cache in the background, from which `compile_binary` then only loads."""

    builder = "gemmwise_kernels.triton.compiling:build"

    def __init__(self, arch: int, processes: int | None = None) -> None:
        super().__init__(processes, COMPILE_LIMIT_S)
        self._arch = arch

    def _arguments(self, case: Binary) -> tuple[object, ...]:
        return case, self._arch

    def _failure(self, reason: str) -> Compiled:
        return Compiled(failure=reason)
