"""Typed clients for a Gemmwise server: one for its users, and one for its workers."""

import time
from dataclasses import replace
from typing import Self, cast

from gemmwise.client.connection import Connection
from gemmwise.requests.api import Api
from gemmwise.requests.base import R, Request
from gemmwise.requests.jobs import JobRequest
from gemmwise.requests.ranking import KernelQuery, RankRequest
from gemmwise.types.arguments import rank_candidates
from gemmwise.types.errors import InputError
from gemmwise.types.jobs import Job

_LONGEST_POLL_S = 30


class Client(Api):
    """Gives the answers and errors of the in-process functions, from a server's store.

    `url` defaults to `GEMMWISE_URL`, then to this machine's port 8000, and `token` to
    `GEMMWISE_TOKEN`. `timeout` is in seconds; imports and refits wait as long as they take.
    Threads may share one client.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, timeout: float | None = 60.0
    ) -> None:
        self._connection = Connection(url, token, timeout)
        self.url = self._connection.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def job(self, job_id: int, *, wait: float = 0) -> Job:
        """The job once it has ended, or as it is after `wait` seconds, which may be infinite."""
        deadline = time.monotonic() + wait
        while True:
            pause = round(min(max(deadline - time.monotonic(), 0), _LONGEST_POLL_S), 3)
            job = self._send(JobRequest(job_id, pause))
            if job.ended_at or time.monotonic() >= deadline:
                return job

    def _send(self, request: Request[R]) -> R:
        if isinstance(request, KernelQuery) and request.callbacks:
            raise InputError("callbacks", "cannot be called by a server; give constraints instead")
        if isinstance(request, RankRequest) and request.candidates is not None:
            # A malformed candidate may have no JSON form, so it is rejected here.
            ranking = rank_candidates(
                request.candidates,
                lambda sound: self._connection.send(replace(request, candidates=sound)),
            )
            return cast(R, ranking)
        return self._connection.send(request)
