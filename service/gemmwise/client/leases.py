"""The client for workers."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from gemmwise.client.connection import Connection, timings_body
from gemmwise.types.jobs import Lease, SkippedProblem
from gemmwise.types.serialization import from_json, to_json
from gemmwise.types.timing import Conditions, TimingBatch

_TIMEOUT_S = 30.0


class LeaseClient:
    """All but `claim` raise ConflictError for a lease that is lost. Threads may share one."""

    def __init__(self, url: str | None, token: str | None = None) -> None:
        self._connection = Connection(url, token, _TIMEOUT_S)
        self.url = self._connection.name

    def close(self) -> None:
        self._connection.close()

    def claim(self, worker: str, conditions: Conditions) -> Lease | None:
        """None if there is no work for that GPU and backend. An unlisted GPU gets registered."""
        names = ("gpu", "backend", "kernel_version", "environment")
        body = to_json({name: getattr(conditions, name) for name in names})
        answer = self._connection.send("POST", "/v1/leases", json=body | {"worker": worker})
        return from_json(Lease, answer) if answer else None

    def heartbeat(self, lease: str) -> None:
        self._post(lease, "heartbeat", {})

    def finish(self, lease: str, result: dict[str, Any]) -> int:
        """Send a `result_body`, and count the timings. Sending it again is safe."""
        return int(self._post(lease, "result", result)["accepted"])

    def release(self, lease: str, reason: str | None = None, *, crashed: bool = False) -> None:
        """Hand the entries back. Only `crashed` counts against them; a `reason` is recorded."""
        self._post(lease, "release", {"reason": reason, "crashed": crashed})

    def _post(self, lease: str, action: str, body: dict[str, Any]) -> dict[str, Any]:
        path = f"/v1/leases/{quote(lease, safe='')}/{action}"
        return self._connection.send("POST", path, json=body)


def result_body(batch: TimingBatch, skipped: Iterable[SkippedProblem] = ()) -> dict[str, Any]:
    """Plain JSON, which can wait on disk. The lease settles the GPU, backend and version."""
    names = ("method", "cache", "environment", "disturbance")
    fields = {name: getattr(batch.conditions, name) for name in names}
    body: dict[str, Any] = to_json(fields | {"skipped": tuple(skipped)})
    return body | timings_body(batch.timings)
