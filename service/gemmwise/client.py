"""A typed client for a Gemmwise server."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import httpx

from gemmwise._arguments import (
    DEFAULT_COUNT,
    DEFAULT_DISCOVERY_COUNT,
    ConfigLike,
    ProblemLike,
    as_config,
    as_problem,
    rank_candidates,
)
from gemmwise._fields import MAX_SIZE, shown, whole_number
from gemmwise._wire import from_json, to_json
from gemmwise.answers import DiscoveryEntry, Estimate, Ranking
from gemmwise.errors import ConflictError, InputError, TooLargeError, UnavailableError
from gemmwise.gpus import Gpu
from gemmwise.records import CalibrationHistory, ImportReport, RefitReport, TimingPage
from gemmwise.timing import TimingBatch

DEFAULT_URL = "http://127.0.0.1:8000"
_ERRORS = {409: ConflictError, 413: TooLargeError, 422: InputError}


class Client:
    """Gives the answers and errors of the in-process functions, from a server's store.

    `url` defaults to `GEMMWISE_URL`, then to this machine's port 8000. `timeout` is in seconds;
    imports and refits wait as long as they take. Threads may share one client.
    """

    def __init__(self, url: str | None = None, *, timeout: float | None = 60.0) -> None:
        url = url or os.environ.get("GEMMWISE_URL") or DEFAULT_URL
        try:
            base_url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            base_url = httpx.URL()
        if base_url.scheme not in ("http", "https") or not base_url.host:
            raise InputError("url", f"got {shown(url)}; give a URL such as {DEFAULT_URL}")
        self._name = str(base_url.copy_with(userinfo=b""))
        self._http = httpx.Client(base_url=base_url, timeout=timeout)
        self._patient = httpx.Timeout(None, connect=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def rank(
        self,
        problem: ProblemLike,
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int | None = DEFAULT_COUNT,
        candidates: Iterable[ConfigLike] | None = None,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
    ) -> Ranking:
        """The backend's best `count` configs (None for all), or else all of `candidates`."""
        question = _question(problem, gpu, backend, method, cache, revision)

        def ask(path: str, **fields: Any) -> Ranking:
            return from_json(Ranking, self._send("POST", path, json=question | to_json(fields)))

        if candidates is None:
            return ask(
                "/v1/configs", count=MAX_SIZE if count is None else whole_number("count", count)
            )
        return rank_candidates(candidates, lambda configs: ask("/v1/rank", candidates=configs))

    def estimate(
        self,
        problem: ProblemLike,
        gpu: Gpu | str | int,
        config: ConfigLike,
        *,
        backend: str = "triton",
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
    ) -> Estimate:
        """One config's runtime, bottleneck and silicon metrics."""
        question = _question(problem, gpu, backend, method, cache, revision)
        question["config"] = as_config(config).to_dict()
        return from_json(Estimate, self._send("POST", "/v1/estimate", json=question))

    def discovery_set(
        self,
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        precision: str = "TST",
        layout: str = "TN",
        count: int = DEFAULT_DISCOVERY_COUNT,
    ) -> list[DiscoveryEntry]:
        """What is most worth timing, given what the server holds."""
        query = _query(gpu=gpu, backend=backend, precision=precision, layout=layout, count=count)
        answer = self._send("GET", "/v1/discovery-set", params=query)
        return [from_json(DiscoveryEntry, entry) for entry in answer["entries"]]

    def commit(self, batch: TimingBatch, *, idempotency_key: str | None = None) -> int:
        """Store all of the timings or none, and count them. With a key, retrying is safe."""
        body = to_json(batch.conditions) | {
            "timings": [{"config": None} | to_json(timing) for timing in batch.timings]
        }
        headers = {} if idempotency_key is None else _key_header(idempotency_key)
        return int(self._send("POST", "/v1/timings", json=body, headers=headers)["accepted"])

    def timings(
        self,
        gpu: Gpu | str | int | None = None,
        *,
        backend: str = "triton",
        limit: int | None = None,
        offset: int = 0,
        **filters: str | int,
    ) -> TimingPage:
        """A page of stored timings. The filters are those of `GET /v1/timings`."""
        query = _query(gpu=gpu, backend=backend, limit=limit, offset=offset, **filters)
        return from_json(TimingPage, self._send("GET", "/v1/timings", params=query))

    def import_file(
        self, path: str | os.PathLike[str], gpu: Gpu | str | int | None = None
    ) -> ImportReport:
        """Commit what a timings file holds that the server does not."""
        answer = self._send(
            "POST",
            "/v1/imports",
            params=_query(gpu=gpu),
            content=Path(path).read_bytes(),
            headers={"Content-Type": "application/octet-stream"},
            timeout=self._patient,
        )
        return from_json(ImportReport, answer)

    def calibrate(self, gpu: Gpu | str | int, *, backend: str = "triton") -> RefitReport:
        """Refit to the stored timings, and wait for the outcome."""
        answer = self._send(
            "POST",
            "/v1/calibrations",
            params={"wait": True},
            json=_query(gpu=gpu, backend=backend),
            timeout=self._patient,
        )
        return from_json(RefitReport, answer)

    def calibrations(
        self, gpu: Gpu | str | int | None = None, *, backend: str = "triton"
    ) -> CalibrationHistory:
        query = _query(gpu=gpu, backend=backend)
        return from_json(CalibrationHistory, self._send("GET", "/v1/calibrations", params=query))

    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(from_json(Gpu, gpu) for gpu in self._send("GET", "/v1/gpus")["gpus"])

    def _send(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        try:
            response = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"no answer from {self._name} ({error}); check the URL, or run `gemmwise serve`"
            ) from error
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise UnavailableError(
                f"{self._name} answered {response.status_code}, but not as a Gemmwise server does"
            )
        if response.is_success:
            return answer
        if response.status_code in _ERRORS and answer.keys() >= {"field", "reason"}:
            raise _ERRORS[response.status_code](answer["field"], answer["reason"])
        raise UnavailableError(
            f"{self._name} answered {response.status_code}: {answer.get('detail')}"
        )


def _key_header(key: str) -> dict[str, str]:
    if isinstance(key, str) and key.isascii() and key.isprintable() and key == key.strip():
        return {"Idempotency-Key": key}
    raise InputError(
        "idempotency_key", f"got {shown(key)}; give printable ASCII text with no space at its ends"
    )


def _query(**fields: Any) -> dict[str, Any]:
    return {
        name: value.name if isinstance(value, Gpu) else value
        for name, value in fields.items()
        if value is not None
    }


def _question(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    backend: str,
    method: str,
    cache: str,
    revision: str | None,
) -> dict[str, Any]:
    fields = _query(gpu=gpu, backend=backend, method=method, cache=cache, revision=revision)
    return fields | {"problem": as_problem(problem).to_dict()}
