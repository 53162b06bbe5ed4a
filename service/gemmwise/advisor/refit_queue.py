"""Runs refits one at a time in a child process, whose CPU and memory no request waits for."""

import json
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime

from gemmwise._wire import from_json
from gemmwise.advisor.revisions import Revisions, Subject
from gemmwise.errors import UnavailableError
from gemmwise.records import RefitReport
from gemmwise.store import Store

_log = logging.getLogger(__name__)


class RefitQueue:
    def __init__(self, store: Store, revisions: Revisions) -> None:
        self._store = store
        self._revisions = revisions
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="refit")
        self._lock = threading.Lock()
        self._latest: dict[Subject, Future[RefitReport]] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False

    def submit(self, subject: Subject) -> Future[RefitReport]:
        """Join a refit that is still queued. One under way may have missed the latest timings."""
        with self._lock:
            latest = self._latest.get(subject)
            if latest is None or latest.running() or latest.done():
                latest = self._latest[subject] = self._thread.submit(self._run, subject)
            return latest

    def unfinished(self) -> list[Subject]:
        with self._lock:
            return [subject for subject, future in self._latest.items() if not future.done()]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._child:
                self._child.kill()
        self._thread.shutdown(cancel_futures=True)

    def _run(self, subject: Subject) -> RefitReport:
        order = subject.target._asdict() | {"database": self._store.database.url_with_password}
        with self._lock:
            if self._closed:
                raise UnavailableError("the server is stopping; ask for the refit again")
            child = self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "gemmwise.advisor.refit_process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={"OMP_NUM_THREADS": "1", **os.environ},
            )
        output, errors = child.communicate(json.dumps(order).encode())
        if child.returncode:
            raise self._failure(subject, child.returncode, errors.decode(errors="replace"))
        self._revisions.refresh()
        return from_json(RefitReport, json.loads(output.splitlines()[-1]))

    def _failure(self, subject: Subject, exit_code: int, errors: str) -> UnavailableError:
        reason = f"the refit's process ended with code {exit_code}; see the server's log"
        if self._closed:
            reason = "the server stopped during the refit; ask for it again"
        _log.error("%s on %s: %s\n%s", subject.backend.name, subject.gpu.name, reason, errors)
        self._store.calibrations.record(
            RefitReport(
                *subject.target,
                promoted=False,
                revision=self._revisions.served(subject).revision,
                reason=reason,
                scores={},
                timings=0,
                ended_at=datetime.now(UTC),
            )
        )
        return UnavailableError(reason)
