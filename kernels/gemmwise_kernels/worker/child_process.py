"""The supervisor's end of one child: requests, with a deadline for each step."""

import mmap
import signal
from collections.abc import Mapping
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from gemmwise_kernels.processes.child import PIPE_CLOSED, ChildInterpreter
from gemmwise_kernels.worker.protocol import Request, Step, Trouble
from gemmwise_kernels.worker.waiting import Halt

MODULE = f"{__package__}.child"
PATIENCE_S = 30.0
"""For any step on the GPU, however small its problem."""
# The pool limits each compilation, so this only ends a deadlock.
_COMPILING_S = 3600.0
_STARTING_S = 600.0


class ChildError(Exception):
    def __init__(self, trouble: Trouble, *, by_suspect: bool) -> None:
        super().__init__(trouble.reason)
        self.kind, self.reason = trouble
        self.by_suspect = by_suspect
        """Nothing but an examined config was running."""


class ChildProcess:
    def __init__(self, environment: Mapping[str, str], halt: Halt) -> None:
        self._process = ChildInterpreter(MODULE, environment)
        self._halt = halt
        self._first_limit_s = _STARTING_S
        self.is_alive = True

    def ask(self, request: Request) -> Any:
        pipe, step = self._process.pipe, Step("working")
        limit_s, self._first_limit_s = self._first_limit_s, PATIENCE_S
        try:
            pipe.send(request)
            while True:
                is_silent = not wait([pipe, self._halt.pipe], limit_s)
                self._halt.check()
                if is_silent:
                    answer = Trouble("crash", f"hang: no progress for {limit_s:.0f} s")
                    break
                if not isinstance(answer := pipe.recv(), Step):
                    break
                step = answer
                limit_s = step.allow_s + (_COMPILING_S if step.kind == "compiling" else PATIENCE_S)
        except PIPE_CLOSED:
            answer = _death(self._process.kill())
        if not isinstance(answer, Trouble):
            return answer
        if answer.is_fatal:
            self.close()
        raise ChildError(answer, by_suspect=step.kind == "running the suspect")

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]
        return int(pages) * mmap.PAGESIZE

    def close(self) -> None:
        self.is_alive = False
        self._process.kill()
        self._process.pipe.close()


def _death(status: int | None) -> Trouble:
    if status is None or status == -signal.SIGKILL:
        # No kernel causes this. An operator does, or a host that is short of memory.
        return Trouble("other", "the process that runs kernels was killed")
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Trouble("crash", f"crash: {cause}")
