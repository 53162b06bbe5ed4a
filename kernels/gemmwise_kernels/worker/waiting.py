"""How long a worker waits, and how its threads are told to stop."""

import multiprocessing
import random
from dataclasses import dataclass
from multiprocessing.connection import wait


@dataclass(frozen=True)
class Pace:
    poll_s: float = 1.0
    """Between an idle worker's requests for work, and its looks at a disturbed GPU."""
    watch_s: float = 0.5
    """Between a working one's looks for a disturbance."""
    calm_wait_s: float = 60.0
    """For a disturbance to pass, before it measures all the same."""
    longest_backoff_s: float = 15.0
    farewell_s: float = 5.0
    """For the server to take the last results and leases."""
    idle_exit_s: float | None = None

    def pause(self, failures: int = 0) -> float:
        """Doubles with each failure, and is jittered so that a fleet does not act in step."""
        longest = min(self.poll_s * 2.0 ** min(failures, 32), self.longest_backoff_s)
        return random.uniform(longest / 2, longest)


class HaltedError(Exception):
    """Unwinds whatever was waiting when the worker was told to stop."""


class Halt:
    """Unlike an Event, it takes no lock in a signal handler, and can be awaited with a pipe."""

    def __init__(self) -> None:
        self.pipe, self._writer = multiprocessing.Pipe(duplex=False)
        self.is_set = False
        self.error: Exception | None = None

    def set(self, error: Exception | None = None) -> None:
        if not self.is_set:
            self.error, self.is_set = error, True
            self._writer.send_bytes(b"")

    def check(self) -> None:
        if self.is_set:
            raise HaltedError

    def sleep(self, seconds: float) -> None:
        wait([self.pipe], seconds)
        self.check()
