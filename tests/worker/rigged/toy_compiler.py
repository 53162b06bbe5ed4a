"""A pool whose cases say what its processes should do."""

import errno
import os
import subprocess
import sys
from pathlib import Path

from gemmwise_kernels.processes.compile_pool import Compilers


class ToyPool(Compilers):
    builder = "toy_compiler:build"

    def _arguments(self, case):
        return case

    def _failure(self, reason):
        return reason


def build(action, path=None):
    if action == "die" or (action == "die once" and not Path(path).exists()):
        if path:
            Path(path).touch()
        os._exit(1)
    if action == "raise":
        raise ValueError("no such tile")
    if action == "fill the disk":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if action == "hang in the assembler":
        sleep = f"import pathlib, time; pathlib.Path({path!r}).touch(); time.sleep(120)"
        subprocess.run([sys.executable, "-S", "-c", sleep])
    return "built"
