"""The Python API: a method for each request, whoever answers it."""

from __future__ import annotations

import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, cast

from gemmwise import requests, types
from gemmwise.hardware.gpus import Gpu
from gemmwise.requests.base import R, Request
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT, ProblemLike
from gemmwise.types.problem import Problem
from gemmwise.types.timing import TimingBatch

P = ParamSpec("P")


def _method(find: Callable[[], Callable[P, Request[R]]]) -> Callable[Concatenate[Api, P], R]:
    return cast("Callable[Concatenate[Api, P], R]", _Unmade(find))


class _Unmade:
    """Gives way to its method on first use. Defining every request would double a first answer."""

    def __init__(self, find: Callable[[], Callable[..., Request[Any]]]) -> None:
        self._find = find

    def __get__(self, api: Api | None, owner: type) -> object:
        method = _method_for(self._find())
        setattr(Api, method.__name__, method)
        return method.__get__(api, owner)


def _method_for(kind: Callable[..., Request[R]]) -> Callable[..., R]:
    """It takes the request's own arguments, and has its name and docs."""

    def method(self: Api, /, *args: Any, **kwargs: Any) -> R:
        return self._send(kind(*args, **kwargs))

    declared, described = cast(Any, kind), cast(Any, method)
    hints = typing.get_type_hints(declared)  # Without what is annotated for the server.
    parameters = [
        each.replace(annotation=hints.get(name, each.empty))
        for name, each in inspect.signature(declared.__init__).parameters.items()
    ]
    described.__signature__ = inspect.Signature(parameters, return_annotation=declared.answer)
    method.__name__, method.__qualname__ = declared.operation, f"Api.{declared.operation}"
    docs = {name: each.field.doc for name, each in declared.fields().items()}
    arguments = "\n".join(f"{name}: {doc}" for name, doc in docs.items() if doc)
    method.__doc__ = f"{inspect.getdoc(declared)}\n\n{arguments}"
    return method


class Api(ABC):
    rank = _method(lambda: requests.ranking.RankRequest)
    estimate = _method(lambda: requests.queries.EstimateRequest)
    nvfuser_choice = _method(lambda: requests.queries.NvfuserChoiceRequest)
    rank_workload = _method(lambda: requests.queries.RankWorkloadRequest)
    cover_range = _method(lambda: requests.queries.CoverRangeRequest)
    sweep = _method(lambda: requests.queries.SweepRequest)
    find_paddings = _method(lambda: requests.queries.FindPaddingsRequest)
    discovery_set = _method(lambda: requests.queries.DiscoverySetRequest)
    moe_configs = _method(lambda: requests.moe.MoeConfigsRequest)
    moe_tables = _method(lambda: requests.moe.MoeTablesRequest)
    review_moe_table = _method(lambda: requests.moe.ReviewMoeTableRequest)
    validate_moe = _method(lambda: requests.moe.ValidateMoeRequest)
    accuracy = _method(lambda: requests.queries.AccuracyRequest)
    list_accuracy = _method(lambda: requests.queries.ListAccuracyRequest)
    read_shapes = _method(lambda: requests.files.ReadShapesRequest)
    plan = _method(lambda: requests.files.PlanRequest)
    import_file = _method(lambda: requests.files.ImportFileRequest)
    timings = _method(lambda: requests.timings.TimingsRequest)
    timed_configs = _method(lambda: requests.queries.TimedConfigsRequest)
    retract = _method(lambda: requests.timings.RetractRequest)
    calibrations = _method(lambda: requests.calibrations.CalibrationsRequest)
    roll_back = _method(lambda: requests.calibrations.RollBackRequest)
    gpus = _method(lambda: requests.catalog.GpusRequest)
    gpu = _method(lambda: requests.catalog.GpuRequest)
    delete_gpu = _method(lambda: requests.catalog.DeleteGpuRequest)
    backends = _method(lambda: requests.catalog.BackendsRequest)
    backend = _method(lambda: requests.catalog.BackendRequest)
    put_backend = _method(lambda: requests.catalog.PutBackendRequest)
    delete_backend = _method(lambda: requests.catalog.DeleteBackendRequest)
    jobs = _method(lambda: requests.jobs.JobsRequest)
    fleet = _method(lambda: requests.jobs.FleetRequest)
    whoami = _method(lambda: requests.catalog.WhoamiRequest)

    @abstractmethod
    def _send(self, request: Request[R]) -> R: ...

    def pin_table(
        self,
        problems: Iterable[ProblemLike],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
    ) -> types.pinned_tables.PinnedTable:
        """The best `count` configs of each problem that can run, all at one revision."""

        def ask(batch: Sequence[Problem], pinned: str | None) -> types.workloads.Workload:
            return self.rank_workload(
                batch, gpu, backend=backend, count=count, method=method, cache=cache,
                revision=pinned, triton_version=triton_version,
            )  # fmt: skip

        return types.pinned_tables.pin(problems, ask, revision)

    def commit(self, batch: TimingBatch, *, idempotency_key: str | None = None) -> int:
        """Store all of the timings or none, and count them. With a key, retrying is safe.

        Notes on them, such as that the times are suspect, are logged as warnings.
        """
        import logging

        given: dict[str, Any] = vars(batch.conditions) | {"idempotency_key": idempotency_key}
        receipt = self._send(requests.timings.CommitRequest(timings=batch.timings, **given))
        for note in receipt.notes or ():
            logging.getLogger(__name__).warning("%s", note)
        return receipt.accepted

    def calibrate(
        self, gpu: Gpu | str | int, *, backend: str = "triton"
    ) -> types.reports.RefitReport:
        """Refit to the stored timings, and wait for the outcome."""
        return self._send(requests.calibrations.CalibrateRequest(gpu, backend, wait=True))

    def put_gpu(self, gpu: Gpu) -> Gpu:
        """Register what `custom_gpu` built. Until it has timings, this corrects it too."""
        from gemmwise.hardware.custom import figures_of

        return self._send(requests.catalog.PutGpuRequest(name=gpu.name, **figures_of(gpu)))

    def validate(
        self,
        problems: Iterable[types.workloads.WorkloadItem],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
        method: str = "profiler",
    ) -> types.jobs.Job:
        """Have workers time each problem's best `count` configs."""
        return self._send(
            requests.jobs.SubmitJobRequest("validate", gpu, backend, problems, count, method=method)
        )

    def discover(
        self,
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        precision: str | None = None,
        layout: str | None = None,
        scaling: str | None = None,
        scale_block: int | None = None,
        zero_points: bool = False,
        count: int = DEFAULT_DISCOVERY_COUNT,
        problems: Iterable[types.workloads.WorkloadItem] | None = None,
        method: str = "profiler",
    ) -> types.jobs.Job:
        """Have workers time a discovery set; with `problems`, one that is drawn from those."""
        kind = precision, layout, scaling, scale_block, zero_points, method
        return self._send(
            requests.jobs.SubmitJobRequest("discover", gpu, backend, problems, count, *kind)
        )

    def cancel(self, job_id: int) -> types.jobs.Job:
        """Work that another job also waits for goes on."""
        return self._send(requests.jobs.CancelJobRequest(job_id))
