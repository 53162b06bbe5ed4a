"""Database reads that any number of requests can ask for, at a bounded cost."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from gemmwise.types.errors import UnavailableError

MIN_GAP_S = 0.1
PATIENCE_S = 5

T = TypeVar("T")


class SharedRead(Generic[T]):
    """Runs a blocking read in a thread, one at a time and `gap_s` or more apart.

    Each caller gets the outcome of a read that began after it asked. That read is given the
    arguments of all its callers. A read that outlasts `turn_s` no longer holds up the next.
    """

    def __init__(
        self, read: Callable[..., T], gap_s: float = MIN_GAP_S, turn_s: float | None = None
    ) -> None:
        self._read = read
        self._gap_s, self._turn_s = gap_s, turn_s
        self._last: asyncio.Task[T] | None = None
        self._next: asyncio.Task[T] | None = None
        self._arguments: list[object] = []
        self._allowed_at = 0.0

    async def __call__(self, *arguments: object) -> T:
        self._arguments += arguments
        if self._next is None or self._next.done():
            self._next = asyncio.create_task(self._run())
            # Or asyncio would log a failure that came after every caller had given up.
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        task = self._next
        await asyncio.wait([task], timeout=PATIENCE_S)
        if not task.done():
            raise UnavailableError(f"the database gave no answer in {PATIENCE_S} s; try again")
        return task.result()

    async def _run(self) -> T:
        if self._last and not self._last.done():
            await asyncio.wait([self._last], timeout=self._turn_s)
        await asyncio.sleep(max(0, self._allowed_at - time.monotonic()))
        arguments, self._arguments = self._arguments, []
        self._last, self._next = self._next, None
        self._allowed_at = time.monotonic() + self._gap_s
        return await asyncio.to_thread(self._read, *arguments)
