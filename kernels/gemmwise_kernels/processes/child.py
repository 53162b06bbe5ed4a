"""Python processes that never outlive the one that started them."""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection

PIPE_CLOSED = (EOFError, ConnectionError)
# A process that is stuck in the GPU's driver cannot even be killed.
_DYING_S = 10.0
# As `python -m`, but with rare garbage collections, which speeds up torch's import.
_RUN_MODULE = (
    "import gc, runpy, sys; gc.set_threshold(50_000); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


class ChildInterpreter:
    """Runs a module, which talks through `parent_pipe`. Whatever that starts dies with it."""

    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        with theirs, os.fdopen(watched, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _RUN_MODULE, module, str(theirs.fileno())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), watched],
                start_new_session=True,
            )
            # When our end closes, Linux itself kills the whole group. PR_SET_PDEATHSIG would
            # spare the assembler, and a watching thread cannot run while a compiler holds the GIL.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self.pid)
            fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)

    @property
    def pid(self) -> int:
        return self._process.pid

    def kill(self) -> int | None:
        """Its exit status, which is its own if it had already ended. Leaves the pipe open."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._lifeline.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_S)
        return self._process.returncode


@contextlib.contextmanager
def parent_pipe() -> Iterator[Connection]:
    # Slurm and systemd signal every process at once, which must not look like a crash.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(*PIPE_CLOSED):
        yield Connection(descriptor)
