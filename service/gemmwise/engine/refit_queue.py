"""Runs refits one at a time in a child process, whose CPU and memory no request waits for."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gemmwise.engine.refit import Order
from gemmwise.engine.revisions import Revisions
from gemmwise.store import Store, Target
from gemmwise.types.errors import UnavailableError
from gemmwise.types.reports import RefitReport
from gemmwise.types.serialization import from_json

_log = logging.getLogger(__name__)
# As in the command, little garbage is collected while libraries load, and none at exit.
_CHILD = (
    "import atexit, gc; gc.set_threshold(50_000); atexit.register(gc.freeze); "
    "from gemmwise.engine.refit_process import main; main()"
)


@dataclass
class _Job:
    order: Order
    future: Future[RefitReport] = field(init=False)
    owner: str = field(default_factory=lambda: uuid.uuid4().hex)
    child: subprocess.Popen[bytes] | None = None
    dropped_because: str | None = None

    def drop(self, reason: str) -> None:
        self.dropped_because = reason
        if self.child:
            self.child.kill()


class RefitQueue:
    def __init__(self, store: Store, revisions: Revisions) -> None:
        self._store = store
        self._revisions = revisions
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="refit")
        self._lock = threading.Lock()
        self._jobs: list[_Job] = []
        self._closed = False

    def submit(self, order: Order) -> Future[RefitReport]:
        """Join a refit that is still queued. One under way may have missed the latest timings.

        An automatic one gives way, so that it is the request which sees its timings promoted.
        """
        with self._lock:
            if self._closed:
                raise UnavailableError("the server is stopping; ask for the refit again")
            self._jobs = [job for job in self._jobs if not job.future.done()]
            for job in self._jobs:
                if job.order.subject.target != order.subject.target:
                    continue
                if order.automatic:
                    return job.future
                if job.order.automatic:
                    job.drop("a requested refit took its place")
                elif not job.future.running():
                    job.order = order
                    return job.future
            job = _Job(order)
            job.future = self._thread.submit(self._run, job)
            self._jobs.append(job)
            return job.future

    def unfinished(self) -> list[Target]:
        with self._lock:
            return [job.order.subject.target for job in self._jobs if not job.future.done()]

    def wait(self) -> None:
        """Until the refits that are queued now have ended."""
        self._thread.submit(lambda: None).result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            dropped = [job for job in self._jobs if not job.future.done()]
            for job in dropped:
                job.drop("the refit was interrupted; ask for it again")
        self._thread.shutdown()
        # Their timings are still unlearned, so the next server should take them up.
        with contextlib.suppress(UnavailableError):
            for job in dropped:
                self._store.pending.add(job.order.subject.target)

    def _run(self, job: _Job) -> RefitReport:
        with self._lock:
            if job.dropped_because:
                raise UnavailableError(job.dropped_because)
            child = job.child = subprocess.Popen(
                [sys.executable, "-P", "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={"OMP_NUM_THREADS": "1", **os.environ},
            )
        message = job.order.subject.target._asdict() | {
            "terms": job.order[1:],
            "owner": job.owner,
            "database": self._store.database.url_with_password,
        }
        output, errors = child.communicate(json.dumps(message).encode())
        self._revisions.refresh()
        if child.returncode:
            raise self._failure(job, child.returncode, errors.decode(errors="replace"))
        return from_json(RefitReport, json.loads(output.splitlines()[-1]))

    def _failure(self, job: _Job, exit_code: int, errors: str) -> UnavailableError:
        subject, reason = job.order.subject, job.dropped_because
        if reason is None:
            reason = f"the refit's process ended with code {exit_code}; its output is in the log"
            _log.error("%s on %s: %s\n%s", subject.backend.name, subject.gpu.name, reason, errors)
        self._store.refit_turns.end(job.owner)
        self._store.calibrations.record(
            RefitReport(
                *subject.target,
                promoted=False,
                revision=self._revisions.served(subject).revision,
                reason=reason,
                scores={},
                timings=0,
                ended_at=datetime.now(UTC),
                automatic=job.order.automatic,
            )
        )
        return UnavailableError(reason)
