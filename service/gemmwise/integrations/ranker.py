"""Rankings for a plug-in: from a server while it answers promptly, else from the shipped model."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

import gemmwise
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.notices import give_up, is_out, warn_once
from gemmwise.types.arguments import ConfigLike
from gemmwise.types.checks import one_of, shown
from gemmwise.types.errors import InputError, UnavailableError
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Ranking
from gemmwise.types.timing import CACHE_STATES, METHODS

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 2.0
# An answer within this time is no wait at all, and earns back some patience.
_PROMPT_S = 0.25
# A refusal of these means that the server has nothing for this process, whatever the problem.
_SETUP_FIELDS = ("gpu", "backend", "revision", "url", "token")


class Ranker:
    """Making one does no I/O. Threads may share it.

    The server's delays add up to about `timeout_s` at most; then it is never asked again.
    """

    def __init__(
        self,
        backend: str,
        *,
        url: str | None = None,
        token: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        fallback_backend: str | None = None,
    ) -> None:
        self.url = server_url(url)
        self._backend, self._fallback_backend = backend, fallback_backend or backend
        self._token = token
        self._timeout_s = self._patience_s = check_timeout(timeout_s)
        self._scale = {
            "method": one_of("method", method, METHODS),
            "cache": one_of("cache", cache, CACHE_STATES),
        }
        self._wanted = revision
        self._pinned: dict[Gpu, str] = {}
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        self.is_remote = self.url is not None

    def revision(self, gpu: Gpu) -> str:
        """That of the next answers: it changes only if the server is given up."""
        return self._pinned_revision(gpu) or self._shipped_revision(gpu)

    def rank(
        self,
        problem: Problem,
        gpu: Gpu,
        *,
        count: int | None = None,
        candidates: Iterable[ConfigLike] | None = None,
    ) -> Ranking:
        candidates = None if candidates is None else list(candidates)
        question: dict[str, Any] = {"count": count, "candidates": candidates, **self._scale}
        if revision := self._pinned_revision(gpu):
            remote: dict[str, Any] = question | {"backend": self._backend, "revision": revision}
            if ranking := self._ask(lambda client: client.rank(problem, gpu, **remote)):
                return ranking
        self._shipped_revision(gpu)
        return gemmwise.rank(problem, gpu, backend=self._fallback_backend, **question)

    def _pinned_revision(self, gpu: Gpu) -> str | None:
        if gpu not in self._pinned and (served := self._ask(lambda c: self._revision_on(c, gpu))):
            self._pinned.setdefault(gpu, served)
        return self._pinned[gpu] if self.is_remote else None

    def _revision_on(self, client: "gemmwise.Client", gpu: Gpu) -> str:
        # The smallest question that checks the GPU, the backend and a wanted revision.
        return client.rank(
            (16, 16, 16), gpu, backend=self._backend, candidates=[], revision=self._wanted
        ).revision

    def _shipped_revision(self, gpu: Gpu) -> str:
        from gemmwise.backends import find_backend
        from gemmwise.model import shipped_calibration

        revision = shipped_calibration(gpu, find_backend(self._fallback_backend)).revision
        if self.url is None and self._wanted not in (None, revision):
            warn_once(
                (self, "revision"),
                f"revision {shown(self._wanted)} is not the shipped one, and no server is named. "
                f"Answering from the shipped revision, {revision}.",
            )
        return revision

    def _ask(self, request: Callable[["gemmwise.Client"], T]) -> T | None:
        with self._lock:
            if not self.is_remote or is_out(self.url):
                self.is_remote = False
                return None
            try:
                return self._within_patience(request, self._connected())
            except Exception as error:  # Something else at that address can answer anything.
                if isinstance(error, InputError) and error.field not in _SETUP_FIELDS:
                    raise
                self.is_remote = False
                give_up(self.url, error, "Answering from the shipped model instead.")
                return None

    def _start_afresh(self) -> None:
        """A forked child must use neither its parent's sockets nor a lock that was held."""
        self._client: gemmwise.Client | None = None
        self._lock = threading.Lock()

    def _connected(self) -> "gemmwise.Client":
        if self._client is None:
            self._client = gemmwise.Client(self.url, token=self._token, timeout=self._timeout_s + 1)
        return self._client

    def _within_patience(
        self, request: Callable[["gemmwise.Client"], T], client: "gemmwise.Client"
    ) -> T:
        """A socket's timeout bounds neither a name lookup nor an answer that trickles in."""
        answer: Future[T] = Future()

        def work() -> None:
            try:
                answer.set_result(request(client))
            except Exception as error:
                answer.set_exception(error)

        start = time.monotonic()
        threading.Thread(target=work, name="gemmwise-question", daemon=True).start()
        try:
            return answer.result(self._patience_s)
        except TimeoutError:
            raise UnavailableError(
                f"{client.url} used up its {self._timeout_s:g} s of waiting; raise timeout_s"
            ) from None
        finally:
            gained_s = _PROMPT_S - (time.monotonic() - start)
            self._patience_s = min(self._timeout_s, self._patience_s + gained_s)


def server_url(url: str | None) -> str | None:
    """None stands for `GEMMWISE_URL`, and an empty text for no server."""
    if url is not None and not isinstance(url, str):
        raise InputError("url", f"got {shown(url)}; give a URL as text")
    return (os.environ.get("GEMMWISE_URL") if url is None else url) or None


def check_timeout(timeout_s: object) -> float:
    if isinstance(timeout_s, bool) or not (
        isinstance(timeout_s, int | float) and 0 < timeout_s < math.inf
    ):
        raise InputError("timeout_s", f"got {shown(timeout_s)}; give seconds, above 0")
    return float(timeout_s)
