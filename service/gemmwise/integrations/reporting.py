"""Sending a plug-in's timings to a server, off the user's thread."""

import atexit
import dataclasses
import hashlib
import os
import re
import threading
from collections import deque

import gemmwise
from gemmwise.hardware.custom import as_environment
from gemmwise.hardware.detection import toolchain_of
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.notices import give_up, is_out, warn_once
from gemmwise.integrations.ranker import DEFAULT_TIMEOUT_S, check_timeout, server_url
from gemmwise.types.errors import InputError
from gemmwise.types.timing import TimingBatch

_REFUSED_ROW = re.compile(r"timings\[(\d+)\]")
_REQUEST_TIMEOUT_S = 30.0


class Reporter:
    """After one failure of the server it warns, and drops whatever else it is given."""

    def __init__(
        self, url: str | None = None, token: str | None = None, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        self._url, self._token = server_url(url), token
        if self._url is None:
            raise InputError("url", "is missing; timings need a server, so give it or GEMMWISE_URL")
        self._timeout_s = check_timeout(timeout_s)
        self._has_failed = False
        self._known_backends: set[str] = set()
        self._start_afresh()
        atexit.register(self.flush)
        os.register_at_fork(after_in_child=self._start_afresh)

    def send(self, batch: TimingBatch, gpu: Gpu, *, base: str | None = None) -> None:
        """With `base`, a custom backend that the server lacks is made first."""
        self._has_failed |= is_out(self._url)
        if self._has_failed or not batch.timings:
            return
        environment = {**batch.conditions.environment, **as_environment(gpu)}
        conditions = dataclasses.replace(batch.conditions, environment=environment)
        with self._lock:
            self._waiting.append((TimingBatch(conditions, batch.timings), base))
            if self._idle.is_set():
                self._idle.clear()
                threading.Thread(target=self._drain, name="gemmwise-report", daemon=True).start()

    def flush(self) -> bool:
        """Wait up to the timeout, and say whether the server has had everything."""
        if not self._idle.wait(self._timeout_s):
            warn_once(
                (self._url, None), "the server is slow, so some timings are not yet reported."
            )
        return self._idle.is_set() and not self._has_failed

    def _start_afresh(self) -> None:
        self._waiting: deque[tuple[TimingBatch, str | None]] = deque()
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()

    def _drain(self) -> None:
        while True:
            with self._lock:
                if self._has_failed or not self._waiting:
                    self._waiting.clear()
                    self._idle.set()
                    return
                batch, base = self._waiting.popleft()
            try:
                with gemmwise.Client(
                    self._url, token=self._token, timeout=_REQUEST_TIMEOUT_S
                ) as client:
                    if base:
                        self._define(client, batch, base)
                    self._commit(client, batch)
            except Exception as error:  # Something else at that address can answer anything.
                self._has_failed = True
                give_up(self._url, error, "Timings are not reported.")

    def _define(self, client: "gemmwise.Client", batch: TimingBatch, base: str) -> None:
        name = batch.conditions.backend.lower()
        if name not in self._known_backends:
            if all(backend.name != name for backend in client.backends()):
                client.put_backend(
                    name, base, kernel_version=batch.conditions.kernel_version or "1"
                )
            self._known_backends.add(name)

    def _commit(self, client: "gemmwise.Client", batch: TimingBatch) -> None:
        timings = list(batch.timings)
        while timings:
            try:
                # A tuner that replays its cache, in this process or another, then adds nothing.
                sent = TimingBatch(batch.conditions, tuple(timings))
                client.commit(sent, idempotency_key=hashlib.sha256(repr(sent).encode()).hexdigest())
                return
            except InputError as error:
                if not (row := _REFUSED_ROW.match(error.field)):
                    raise
                refused = timings.pop(int(row[1]))
                warn_once(
                    (self, "row"),
                    f"the server refused the time of {refused.config or 'cuBLAS'} on "
                    f"{refused.problem} ({error.reason}). Such timings are left out.",
                )


def toolchain(device_name: str) -> dict[str, str]:
    import torch
    import triton

    return toolchain_of(device_name, torch, triton)
