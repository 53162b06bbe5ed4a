"""The client for people who ask, commit and queue jobs."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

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
from gemmwise.client.connection import Connection, timings_body
from gemmwise.custom_gpus import figures_of
from gemmwise.errors import InputError
from gemmwise.fleet import MAX_ID, FleetStatus, Job, JobPage
from gemmwise.gpus import Gpu
from gemmwise.records import (
    BackendInfo,
    CalibrationHistory,
    ImportReport,
    RefitReport,
    Retraction,
    Rollback,
    TimingPage,
)
from gemmwise.timing import TimingBatch
from gemmwise.workloads import (
    DEFAULT_MAX_LOSS,
    DEFAULT_PRICED,
    OpenProblem,
    RangeCover,
    Workload,
    WorkloadItem,
    as_span,
    as_workload,
)

_LONGEST_POLL_S = 30


class Client:
    """Gives the answers and errors of the in-process functions, from a server's store.

    `url` defaults to `GEMMWISE_URL`, then to this machine's port 8000, and `token` to
    `GEMMWISE_TOKEN`. `timeout` is in seconds; imports and refits wait as long as they take.
    Threads may share one client.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, timeout: float | None = 60.0
    ) -> None:
        self._connection = Connection(url, token, timeout)
        self._send = self._connection.send
        self.url = self._connection.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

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
        toolchain: str | None = None,
    ) -> Ranking:
        """The backend's best `count` configs (None for all), or else all of `candidates`."""
        question = _question(problem, gpu, backend, method, cache, revision)
        question |= _query(toolchain=toolchain)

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

    def rank_workload(
        self,
        problems: Iterable[WorkloadItem],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        toolchain: str | None = None,
    ) -> Workload:
        """A ranking of each problem, and their total time. An item may be `(problem, repeat)`."""
        body = _query(gpu=gpu, backend=backend, method=method, cache=cache, revision=revision)
        body |= _query(count=whole_number("count", count), toolchain=toolchain)
        body["problems"] = [
            {"problem": problem.to_dict(), "repeat": repeat}
            for problem, repeat in as_workload(problems)
        ]
        return from_json(Workload, self._send("POST", "/v1/workloads", json=body))

    def cover_range(
        self,
        problem: OpenProblem,
        gpu: Gpu | str | int,
        *,
        m_min: int | None = None,
        m_max: int | None = None,
        m_values: Sequence[int] | None = None,
        max_loss: float = DEFAULT_MAX_LOSS,
        max_priced: int = DEFAULT_PRICED,
        backend: str = "triton",
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        toolchain: str | None = None,
    ) -> RangeCover:
        """The fewest configs that stay within `max_loss` of the best at each M, with intervals."""
        span = as_span(problem, m_min, m_max, m_values, max_loss, max_priced)
        # Only at the least M is a leading dimension sure to differ from the dense one.
        body = _question(span.at(span.values[0]), gpu, backend, method, cache, revision)
        body |= _query(max_loss=span.max_loss, max_priced=span.max_priced, toolchain=toolchain)
        if m_values is None:
            body |= {"m_min": span.values[0], "m_max": span.values[-1]}
        else:
            body["m_values"] = span.values
        return from_json(RangeCover, self._send("POST", "/v1/ranges", json=body))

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
        body = to_json(batch.conditions) | timings_body(batch.timings)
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
            allow_s=math.inf,
        )
        return from_json(ImportReport, answer)

    def calibrate(self, gpu: Gpu | str | int, *, backend: str = "triton") -> RefitReport:
        """Refit to the stored timings, and wait for the outcome."""
        answer = self._send(
            "POST",
            "/v1/calibrations",
            params={"wait": True},
            json=_query(gpu=gpu, backend=backend),
            allow_s=math.inf,
        )
        return from_json(RefitReport, answer)

    def calibrations(
        self, gpu: Gpu | str | int | None = None, *, backend: str = "triton"
    ) -> CalibrationHistory:
        query = _query(gpu=gpu, backend=backend)
        return from_json(CalibrationHistory, self._send("GET", "/v1/calibrations", params=query))

    def roll_back(
        self, gpu: Gpu | str | int, revision: str | None = None, *, backend: str = "triton"
    ) -> Rollback:
        """Serve a revision again: one by name, `shipped`, or by default the one before."""
        body = _query(gpu=gpu, backend=backend, revision=revision)
        return from_json(Rollback, self._send("POST", "/v1/rollbacks", json=body))

    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(from_json(Gpu, gpu) for gpu in self._send("GET", "/v1/gpus")["gpus"])

    def gpu(self, name: str | int) -> Gpu:
        return from_json(Gpu, self._send("GET", _path("gpus", name)))

    def put_gpu(self, gpu: Gpu) -> Gpu:
        """Register what `custom_gpu` built. Its figures can never be changed afterwards."""
        return from_json(Gpu, self._send("PUT", _path("gpus", gpu.name), json=figures_of(gpu)))

    def backends(self) -> tuple[BackendInfo, ...]:
        listed = self._send("GET", "/v1/backends")["backends"]
        return tuple(from_json(BackendInfo, backend) for backend in listed)

    def backend(self, name: str) -> BackendInfo:
        return from_json(BackendInfo, self._send("GET", _path("backends", name)))

    def put_backend(
        self,
        name: str,
        base: str = "triton",
        *,
        kernel_version: str = "1",
        description: str | None = None,
    ) -> BackendInfo:
        """Define a backend with its base's rules, which learns only from its own timings."""
        body = _query(base=base, kernel_version=kernel_version, description=description)
        return from_json(BackendInfo, self._send("PUT", _path("backends", name), json=body))

    def validate(
        self,
        problems: Iterable[WorkloadItem],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
    ) -> Job:
        """Have workers time each problem's best `count` configs."""
        body = _query(kind="validate", gpu=gpu, backend=backend, count=count)
        return self._submit(body | {"problems": _problems(problems)})

    def discover(
        self,
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        precision: str | None = None,
        layout: str | None = None,
        count: int = DEFAULT_DISCOVERY_COUNT,
        problems: Iterable[WorkloadItem] | None = None,
    ) -> Job:
        """Have workers time a discovery set; with `problems`, one that is drawn from those."""
        body = _query(gpu=gpu, backend=backend, precision=precision, layout=layout, count=count)
        if problems is not None:
            body["problems"] = _problems(problems)
        return self._submit(body | {"kind": "discover"})

    def job(self, job_id: int, *, wait: float = 0) -> Job:
        """The job once it has ended, or as it is after `wait` seconds, which may be infinite."""
        deadline = time.monotonic() + wait
        while True:
            pause = round(min(max(deadline - time.monotonic(), 0), _LONGEST_POLL_S), 3)
            answer = self._send("GET", _job_path(job_id), params={"wait": pause}, allow_s=pause)
            job = from_json(Job, answer)
            if job.ended_at or time.monotonic() >= deadline:
                return job

    def jobs(
        self, gpu: Gpu | str | int | None = None, *, limit: int | None = None, offset: int = 0
    ) -> JobPage:
        """The unfinished jobs and then the others, each newest first."""
        query = _query(gpu=gpu, limit=limit, offset=offset)
        return from_json(JobPage, self._send("GET", "/v1/jobs", params=query))

    def cancel(self, job_id: int) -> Job:
        """Work that another job also waits for goes on."""
        return from_json(Job, self._send("POST", f"{_job_path(job_id)}/cancel"))

    def fleet(self) -> FleetStatus:
        return from_json(FleetStatus, self._send("GET", "/v1/fleet"))

    def retract(self, *, source: str | None = None, worker: str | None = None) -> Retraction:
        """Withdraw all that a source or a worker has sent, and start refits without it."""
        body = _query(source=source, worker=worker)
        return from_json(Retraction, self._send("POST", "/v1/retractions", json=body))

    def _submit(self, body: dict[str, Any]) -> Job:
        return from_json(Job, self._send("POST", "/v1/jobs", json=body, allow_s=math.inf))


def _problems(items: Iterable[WorkloadItem]) -> list[dict[str, Any]]:
    return [problem.to_dict() for problem, _ in as_workload(items)]


def _job_path(job_id: int) -> str:
    return f"/v1/jobs/{whole_number('id', job_id, high=MAX_ID)}"


def _path(collection: str, name: str | int) -> str:
    text = str(name)
    # These would lead to another route.
    if "/" in text or not text.strip(".") or not text.isprintable():
        raise InputError("name", f"got {shown(name)}; give letters, digits, '_', '-' and '.'")
    return f"/v1/{collection}/{quote(text, safe='')}"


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
