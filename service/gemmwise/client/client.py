"""The client for people who ask, commit and queue jobs."""

import logging
import math
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from gemmwise.client.asking import Asker, given
from gemmwise.client.connection import Connection, timings_body
from gemmwise.formats.headings import checked_columns
from gemmwise.formats.triton_knobs import checked_names
from gemmwise.hardware.custom import figures_of
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.accuracy import Accuracy, AccuracyList
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT
from gemmwise.types.checks import shown, whole_number
from gemmwise.types.errors import InputError
from gemmwise.types.jobs import MAX_ID, FleetStatus, Job, JobPage
from gemmwise.types.options import ConstraintsLike, FlagsLike, PropertiesLike, as_options
from gemmwise.types.rankings import DiscoveryEntry
from gemmwise.types.reports import (
    BackendInfo,
    CalibrationHistory,
    ImportReport,
    RefitReport,
    Retraction,
    Rollback,
    TimingPage,
)
from gemmwise.types.serialization import from_json, to_json
from gemmwise.types.shapes import token_counts
from gemmwise.types.timing import TimingBatch
from gemmwise.types.workloads import WorkloadItem, as_workload

_LONGEST_POLL_S = 30
_log = logging.getLogger(__name__)


class Client(Asker):
    """Gives the answers and errors of the in-process functions, from a server's store.

    `url` defaults to `GEMMWISE_URL`, then to this machine's port 8000, and `token` to
    `GEMMWISE_TOKEN`. `timeout` is in seconds; imports and refits wait as long as they take.
    Threads may share one client.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, timeout: float | None = 60.0
    ) -> None:
        self._connection = Connection(url, token, timeout)
        super().__init__(self._connection)
        self.url = self._connection.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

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
        query = given(gpu=gpu, backend=backend, precision=precision, layout=layout, count=count)
        answer = self._send("GET", "/v1/discovery-set", params=query)
        return [from_json(DiscoveryEntry, entry) for entry in answer["entries"]]

    def commit(self, batch: TimingBatch, *, idempotency_key: str | None = None) -> int:
        """Store all of the timings or none, and count them. With a key, retrying is safe.

        The server's notes, such as that the times are suspect, are logged as warnings.
        """
        body = to_json(batch.conditions) | timings_body(batch.timings)
        headers = {} if idempotency_key is None else _key_header(idempotency_key)
        receipt = self._send("POST", "/v1/timings", json=body, headers=headers)
        for note in receipt.get("notes", ()):
            _log.warning("%s", note)
        return int(receipt["accepted"])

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
        query = given(gpu=gpu, backend=backend, limit=limit, offset=offset, **filters)
        return from_json(TimingPage, self._send("GET", "/v1/timings", params=query))

    def import_file(
        self,
        path: str | os.PathLike[str],
        gpu: Gpu | str | int | None = None,
        *,
        backend: str | None = None,
        precision: str | None = None,
        layout: str | None = None,
        bias: bool | None = None,
        unit: str | None = None,
        method: str | None = None,
        cache: str | None = None,
        kernel: str | None = None,
        key: str | None = None,
        names: Mapping[str, str] | None = None,
        columns: Mapping[str, str] | None = None,
        tokens: Iterable[int] | None = None,
        tensor_parallel: int | None = None,
    ) -> ImportReport:
        """Commit the timings in a file that the server lacks, or else list the file's shapes.

        The format is recognised from the content. The other arguments supply what it lacks.
        """
        query = given(
            gpu=gpu, backend=backend, precision=precision, layout=layout, bias=bias, unit=unit,
            method=method, cache=cache, kernel=kernel, key=key, tensor_parallel=tensor_parallel,
            names=",".join(map("=".join, checked_names(names).items())) or None,
            columns=",".join(map("=".join, checked_columns(columns).items())) or None,
            tokens=None if tokens is None else ",".join(map(str, token_counts(tokens))),
        )  # fmt: skip
        return from_json(ImportReport, self._connection.upload("/v1/imports", Path(path), query))

    def calibrate(self, gpu: Gpu | str | int, *, backend: str = "triton") -> RefitReport:
        """Refit to the stored timings, and wait for the outcome."""
        answer = self._send(
            "POST",
            "/v1/calibrations",
            params={"wait": True},
            json=given(gpu=gpu, backend=backend),
            allow_s=math.inf,
        )
        return from_json(RefitReport, answer)

    def calibrations(
        self, gpu: Gpu | str | int | None = None, *, backend: str = "triton"
    ) -> CalibrationHistory:
        query = given(gpu=gpu, backend=backend)
        return from_json(CalibrationHistory, self._send("GET", "/v1/calibrations", params=query))

    def accuracy(self, gpu: Gpu | str | int, *, backend: str = "triton") -> Accuracy:
        """How well the served revision does on shapes that it was not fitted to, point by point."""
        path = _path("accuracy", gpu.name if isinstance(gpu, Gpu) else gpu)
        return from_json(Accuracy, self._send("GET", path, params={"backend": backend}))

    def list_accuracy(self, *, backend: str = "triton") -> AccuracyList:
        """The same in short, for every GPU."""
        answer = self._send("GET", "/v1/accuracy", params={"backend": backend})
        return from_json(AccuracyList, answer)

    def roll_back(
        self, gpu: Gpu | str | int, revision: str | None = None, *, backend: str = "triton"
    ) -> Rollback:
        """Serve a revision again: one by name, `shipped`, or by default the one before."""
        body = given(gpu=gpu, backend=backend, revision=revision)
        return from_json(Rollback, self._send("POST", "/v1/rollbacks", json=body))

    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(from_json(Gpu, gpu) for gpu in self._send("GET", "/v1/gpus")["gpus"])

    def gpu(self, name: str | int) -> Gpu:
        return from_json(Gpu, self._send("GET", _path("gpus", name)))

    def put_gpu(self, gpu: Gpu) -> Gpu:
        """Register what `custom_gpu` built. Until it has timings, this corrects it too."""
        return from_json(Gpu, self._send("PUT", _path("gpus", gpu.name), json=figures_of(gpu)))

    def delete_gpu(self, name: str) -> Gpu:
        """Delete a custom GPU that has no timings, and give it as it was."""
        return from_json(Gpu, self._send("DELETE", _path("gpus", name)))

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
        properties: PropertiesLike = None,
        flags: FlagsLike = None,
        constraints: ConstraintsLike = None,
    ) -> BackendInfo:
        """Define a backend with its base's rules, which learns only from its own timings."""
        body = given(base=base, kernel_version=kernel_version, description=description)
        body |= as_options(properties, flags, constraints).to_dict()
        return from_json(BackendInfo, self._send("PUT", _path("backends", name), json=body))

    def delete_backend(self, name: str) -> BackendInfo:
        """Delete a custom backend that has no timings, and give it as it was."""
        return from_json(BackendInfo, self._send("DELETE", _path("backends", name)))

    def validate(
        self,
        problems: Iterable[WorkloadItem],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
    ) -> Job:
        """Have workers time each problem's best `count` configs."""
        body = given(kind="validate", gpu=gpu, backend=backend, count=count)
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
        body = given(gpu=gpu, backend=backend, precision=precision, layout=layout, count=count)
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
        query = given(gpu=gpu, limit=limit, offset=offset)
        return from_json(JobPage, self._send("GET", "/v1/jobs", params=query))

    def cancel(self, job_id: int) -> Job:
        """Work that another job also waits for goes on."""
        return from_json(Job, self._send("POST", f"{_job_path(job_id)}/cancel"))

    def fleet(self) -> FleetStatus:
        return from_json(FleetStatus, self._send("GET", "/v1/fleet"))

    def retract(
        self, *, source: str | None = None, worker: str | None = None, import_id: str | None = None
    ) -> Retraction:
        """Withdraw one import, or all that a source or a worker has sent, and start refits."""
        body = given(source=source, worker=worker, import_id=import_id)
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
