"""Compiling many binaries at once. Needs no GPU."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import NamedTuple

from gemmwise_kernels.processes.compile_pool import Compilers
from gemmwise_kernels.triton.binary import Binary

# Most take a second or two, so this only ends a compiler that is stuck.
COMPILE_LIMIT_S = 300.0


class Usage(NamedTuple):
    registers: int = 0
    spilled_bytes: int = 0


def usage_of(cubin: bytes) -> Usage:
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # These kernels have no arrays of their own, so their whole stack is spills.
    ((registers, stack),) = re.findall(r"REG:(\d+) STACK:(\d+)", report)
    return Usage(int(registers), int(stack))


@dataclass(frozen=True)
class Compiled:
    smem_bytes: int = 0
    failure: str | None = None
    usage: Usage | None = None


class CompilePool(Compilers[Binary, Compiled]):
    """Fills Triton's cache in the background, from which `compile_binary` then only loads."""

    builder = "gemmwise_kernels.triton.compiling:build"

    def __init__(self, arch: int, processes: int | None = None, *, usage: bool = False) -> None:
        """With `usage`, results also give registers and spills, which takes a little longer."""
        super().__init__(processes, COMPILE_LIMIT_S)
        self._options = arch, usage

    def _arguments(self, case: Binary) -> tuple[object, ...]:
        return case, *self._options

    def _failure(self, reason: str) -> Compiled:
        return Compiled(failure=reason)
