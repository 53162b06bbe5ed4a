"""Sends results from a thread, for as long as it takes."""

import collections
import contextlib
import logging
import re
import threading
from collections.abc import Callable
from typing import Any

from gemmwise.client.leases import LeaseClient
from gemmwise.types.errors import ConflictError, InputError, UnavailableError
from gemmwise.types.timing import MAX_FAILURE_LENGTH
from gemmwise_kernels.worker.spool import Result, Spool
from gemmwise_kernels.worker.waiting import Halt, Pace

log = logging.getLogger("gemmwise.worker")


class Uploader:
    def __init__(self, client: LeaseClient, spool: Spool, pace: Pace, halt: Halt) -> None:
        self._client = client
        self._spool = spool
        self._pace = pace
        self._halt = halt
        self._waiting = collections.deque(spool.recover())
        self._changed = threading.Condition()
        self._is_closing = False
        if self._waiting:
            log.info("sending %d results from %s", self.backlog, spool.folder)
        self._thread = threading.Thread(target=self._run, name="uploader", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def send(self, result: Result) -> None:
        self._on_disk(self._spool.put, result)
        with self._changed:
            self._waiting.append(result)
            self._changed.notify()

    def close(self, patience_s: float) -> None:
        """Try once more to send what waits. The rest stays in the spool."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join(patience_s)
        if self.backlog:
            log.warning(
                "%d results wait in %s for the next start", self.backlog, self._spool.folder
            )

    def _run(self) -> None:
        failures = 0
        while True:
            with self._changed:
                if failures:
                    self._changed.wait_for(lambda: self._is_closing, self._pace.pause(failures - 1))
                self._changed.wait_for(lambda: self._waiting or self._is_closing)
                if not self._waiting:
                    return
                is_last_chance = self._is_closing
            try:
                self._deliver(self._waiting[0])
            except UnavailableError as error:
                if is_last_chance:
                    return
                if not failures:
                    log.warning("results will wait in the spool: %s", error)
                failures += 1
                # One result that the server chokes on must not hold up the others.
                self._waiting.rotate(-1)
            except Exception as error:
                self._halt.set(error)
                return
            else:
                failures = 0
                self._waiting.popleft()

    def _deliver(self, result: Result) -> None:
        while True:
            try:
                self._client.finish(*result)
            except ConflictError as error:
                log.warning("dropping a result: %s", error)
            except InputError as error:
                log.warning("the server refused a result: %s", error)
                if _leave_out(result.body, error):
                    self._on_disk(self._spool.put, result)
                    continue
                # Counted as a crash, or the same batch would go round for ever.
                reason = f"its result was refused: {error}"[:MAX_FAILURE_LENGTH]
                with contextlib.suppress(InputError):
                    self._client.release(result.lease, reason, crashed=True)
                self._spool.set_aside(result)
                return
            self._on_disk(self._spool.remove, result)
            return

    def _on_disk(self, change: Callable[[Result], None], result: Result) -> None:
        try:
            change(result)
        except OSError as error:  # The result can still go from memory.
            log.error("cannot write to the spool %s: %s", self._spool.folder, error)


def _leave_out(body: dict[str, Any], error: InputError) -> bool:
    """Turn the timing that the error names, if it names one, into a remark."""
    named = re.match(r"timings\[(\d+)\]", error.field)
    if not named or int(named[1]) >= len(body["timings"]):
        return False
    problem = body["timings"].pop(int(named[1]))["problem"]
    if all(remark["problem"] != problem for remark in body["skipped"]):
        reason = f"the server refused a timing: {error.reason}"[:MAX_FAILURE_LENGTH]
        body["skipped"].append({"problem": problem, "reason": reason})
    return True
