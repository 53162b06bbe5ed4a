"""What the assembler gave each thread of a binary. Needs no GPU."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import NamedTuple

from gemmwise_kernels.processes.compile_pool import Compilers
from gemmwise_kernels.triton.binary import Binary
from gemmwise_kernels.triton.pool import COMPILE_LIMIT_S, Compiled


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
class Inspected(Compiled):
    usage: Usage | None = None


class UsagePool(Compilers[tuple[Binary, int], Inspected]):
    """Each case names its architecture, so one pool serves all GPUs."""

    builder = f"{__name__}:build"

    def __init__(self) -> None:
        super().__init__(None, COMPILE_LIMIT_S)

    def _arguments(self, case: tuple[Binary, int]) -> tuple[object, ...]:
        return case

    def _failure(self, reason: str) -> Inspected:
        return Inspected(failure=reason)


def build(binary: Binary, arch: int) -> Inspected:
    from gemmwise_kernels.triton import compiling

    compiled = compiling.build(binary, arch)
    if compiled.failure:
        return Inspected(failure=compiled.failure)
    cubin = compiling.compile_binary(binary, arch).asm["cubin"]
    return Inspected(compiled.smem_bytes, usage=usage_of(cubin))
