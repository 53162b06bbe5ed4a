"""A worker with the real supervisor, uploader, spool and client, but traps and no GPU."""

import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gemmwise.cli.logs import configure_logging
from gemmwise.client.leases import LeaseClient
from gemmwise.hardware.gpus import find_gpu
from gemmwise_kernels.worker.protocol import Device, Outcome, Task
from gemmwise_kernels.worker.spool import Result, Spool
from gemmwise_kernels.worker.supervisor import Supervisor
from gemmwise_kernels.worker.waiting import Halt, Pace
from tests.benchmarks.faults.synthetic import CONDITIONS, Inventor
from tests.benchmarks.faults.traps import Point, pass_point

_PACE = Pace(poll_s=0.25, longest_backoff_s=0.5, farewell_s=60)
_PROBLEM_S = 0.01


class _StandIn:
    def __init__(self, traps: Path, inventor: Inventor, halt: Halt) -> None:
        self._traps = traps
        self._inventor = inventor
        self._halt = halt

    def start(self) -> Device:
        return Device(find_gpu(CONDITIONS.gpu), CONDITIONS)

    def measure(self, task: Task, upcoming: Sequence[Task]) -> Outcome:
        self._halt.sleep(_PROBLEM_S)
        pass_point(self._traps, Point.MEASURING)
        configs = (*task.configs, None)
        return Outcome(tuple(self._inventor.timing(task.problem, config) for config in configs))

    def disturbance(self) -> None:
        return None

    def close(self) -> None:
        pass


class _TrappedSpool(Spool):
    def __init__(self, root: Path, url: str, traps: Path) -> None:
        super().__init__(root, url)
        self._traps = traps

    def put(self, result: Result) -> None:
        super().put(result)
        pass_point(self._traps, Point.SPOOLED, result.lease)


class _TrappedClient(LeaseClient):
    def __init__(self, url: str, traps: Path) -> None:
        super().__init__(url, token="")
        self._traps = traps

    def finish(self, lease: str, result: dict[str, Any]) -> int:
        accepted = super().finish(lease, result)
        pass_point(self._traps, Point.ANSWERED, lease)
        return accepted


def main(url: str, name: str, author: str, spool_root: str, trap_folder: str) -> None:
    """Stops once its input ends, which it does however the run ends."""
    configure_logging("text")
    halt, traps = Halt(), Path(trap_folder)

    def await_the_end() -> None:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as unbuffered:
            unbuffered.read()
        halt.set()

    threading.Thread(target=await_the_end, daemon=True).start()
    executor = _StandIn(traps, Inventor(int(author)), halt)
    spool = _TrappedSpool(Path(spool_root), url, traps)
    with closing(_TrappedClient(url, traps)) as client:
        Supervisor(name, client, executor, spool, halt, _PACE).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
