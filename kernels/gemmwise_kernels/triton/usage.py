"""What the assembler gave each thread of a binary. Needs no GPU."""

import re
import subprocess
import tempfile
from typing import NamedTuple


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
