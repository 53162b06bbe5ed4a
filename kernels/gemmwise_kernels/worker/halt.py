"""Telling every thread of a worker to stop."""

import multiprocessing
from multiprocessing.connection import wait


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
