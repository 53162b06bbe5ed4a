"""The engine over a database: answers that have learned from timings, and all that writes."""

import functools
from collections.abc import Collection
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, cast

import anyio

from gemmwise import model
from gemmwise.backends.base import Backend
from gemmwise.backends.constrained import constrain
from gemmwise.engine.calibrating import Calibrating
from gemmwise.engine.catalog import Catalog, Subject
from gemmwise.engine.demand import Demand
from gemmwise.engine.denylist import Denylist
from gemmwise.engine.dispatching import Dispatching
from gemmwise.engine.evidence import StoredEvidence
from gemmwise.engine.intake import Intake
from gemmwise.engine.planning import Planning
from gemmwise.engine.revisions import Revisions
from gemmwise.engine.shared_read import SharedRead
from gemmwise.engine.shipped import Engine
from gemmwise.engine.tokens import GRANTED_BY, Keyring
from gemmwise.engine.toolchains import relevant, triton_release
from gemmwise.formats.recognition import timings_format
from gemmwise.formats.shapes import open_content, report_shapes
from gemmwise.formats.source import Source
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.timed import timed_configs
from gemmwise.model.calibration.scorecard import Scorecard
from gemmwise.requests import catalog, files, leases, moe, queries
from gemmwise.requests.base import Created, R, Request
from gemmwise.requests.calibrations import CalibrateRequest, CalibrationsRequest, RollBackRequest
from gemmwise.requests.jobs import (
    MAX_JOBS_PAGE,
    CancelJobRequest,
    FleetRequest,
    JobRequest,
    JobsRequest,
    SubmitJobRequest,
)
from gemmwise.requests.ranking import Query, RankRequest
from gemmwise.requests.timings import (
    ALL_BACKENDS,
    MAX_PAGE,
    CommitRequest,
    RetractRequest,
    TimingsRequest,
)
from gemmwise.store import Store, Target
from gemmwise.store.database import Database
from gemmwise.store.schema import NOW
from gemmwise.types import reports
from gemmwise.types.accuracy import TimedConfigs
from gemmwise.types.arguments import as_problem
from gemmwise.types.checks import file_name
from gemmwise.types.errors import ConflictError, UnavailableError
from gemmwise.types.jobs import DEFAULT_LEASE_S, FleetStatus, Job, JobPage, Lease, LeaseTerm
from gemmwise.types.options import NO_OPTIONS, as_options
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Ranking
from gemmwise.types.timing import Conditions

# Within these, an answer takes a few milliseconds at most.
_QUICK_COUNT = 64
_QUICK_TIMINGS = 1000
_LOADED_SCORECARDS = 64


class StoreEngine(Engine):
    """Opens a database, and joins the parts that work on it."""

    def __init__(
        self,
        database: Database | str | None = None,
        *,
        lease_s: float = DEFAULT_LEASE_S,
        explore: bool = False,
        create: bool = True,
    ) -> None:
        """With `explore`, idle workers measure the problems that users have asked about."""
        self.store = Store(database, create=create)
        self.tokens = Keyring(self.store)
        self.catalog = Catalog(self.store)
        self._revisions = Revisions(self.store)
        self._denylist = Denylist(self.store)
        parts = self.store, self.catalog, self._revisions, self._denylist
        self.intake = Intake(*parts)
        self.calibrating = Calibrating(*parts)
        self._demand = Demand() if explore else None
        self._planning = Planning(self.store, self.catalog, self, self._demand)
        self.dispatching = Dispatching(self.store, self.catalog, self.intake, lease_s)
        # One stuck connection must not stop every answer.
        self._known_problems = SharedRead(self.store.timings.known_problems, gap_s=0, turn_s=1)
        self._scorecard = functools.lru_cache(_LOADED_SCORECARDS)(self._read_scorecard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.calibrating.close()
        self.store.close()

    def answer(self, request: Request[R]) -> R:
        answer = self.run(request)
        if isinstance(answer, Future):
            return cast(R, answer.result())
        return answer.answer if isinstance(answer, Created) else answer

    def refresh(self) -> None:
        """Catch up with what other processes have defined, promoted, rolled back or found wrong."""
        self.catalog.refresh()
        self._revisions.refresh()
        self._denylist.refresh()

    def maintain(self, refit_after_s: float | None) -> None:
        """What a server does every second or so. Any number of them may."""
        try:
            self.refresh()
            self.dispatching.maintain()
            self.store.refit_turns.recover()
            if refit_after_s is not None:
                self.calibrating.refit_if_due(refit_after_s)
            self._planning.explore()
        except UnavailableError:
            self.dispatching.note_outage()
            raise

    def is_blank(self) -> bool:
        """Whether the shipped calibrations alone would give the same answers."""
        return not (
            self.store.wrong_results.horizon().last_timing_id
            or any(gpu.custom for gpu in self.catalog.gpus.all())
            or any(backend.custom for backend in self.catalog.backends.all())
        )

    # Questions

    def rank(self, request: RankRequest) -> Ranking:
        return self._record_demand(request, super().rank(request))

    async def rank_if_quick(self, request: RankRequest) -> Ranking | None:
        """On an event loop, where threads do not contend. None if the answer could take long."""
        if not (
            request.candidates is None
            and request.count in range(_QUICK_COUNT + 1)
            and request.revision is None
            and request.gpu in self.catalog.gpus
            and request.backend in self.catalog.backends
        ):
            return None
        problem, evidence = as_problem(request.problem), self.evidence(request.gpu, request)
        if evidence.backend.search_options is not NO_OPTIONS:
            return None
        read = functools.partial(evidence.read, problem, _QUICK_TIMINGS)
        if self.store.database.is_local:
            runs = read()
        else:
            # Most problems have no timings, which one round trip shows for all that are waiting.
            is_known = problem.key in await self._known_problems(problem.key)
            runs = await anyio.to_thread.run_sync(read) if is_known else []
        if len(runs) == _QUICK_TIMINGS:
            return None
        timed = evidence.with_denied(problem, relevant(runs, evidence.triton))
        ranking = model.rank(problem, **evidence.arguments(), timings=timed, count=request.count)
        return self._record_demand(request, ranking)

    def _record_demand(self, request: RankRequest, ranking: Ranking) -> Ranking:
        if self._demand and request.caller.name and request.candidates is None:
            self._demand.note(ranking)
        return ranking

    def evidence(self, gpu: Gpu | str | int, query: Query[Any]) -> StoredEvidence:
        options, device = query.options(), self.find_gpu(gpu)
        backend, _, history = self.catalog.backends.definition(query.backend)
        subject = Subject(device, backend)
        revision, version = history.split(query.revision) if history else (query.revision, None)
        if revision is None:
            calibration, horizon = self._revisions.served(subject), NOW
        else:
            calibration, horizon = self._revisions.pinned(subject, revision)
        if history:
            backend, calibration = history.select(version, horizon, backend, calibration)
        return StoredEvidence(
            *(device, constrain(backend, options), calibration, query.method, query.cache),
            *(self.store, self._denylist, subject.target, horizon),
            triton_release(query.triton_version),
        )

    def find_gpu(self, gpu: Gpu | str | int) -> Gpu:
        return self.catalog.gpus.find(gpu)

    def all_gpus(self) -> tuple[Gpu, ...]:
        return self.catalog.gpus.all()

    def find_backend(self, name: str) -> Backend:
        return self.catalog.backends.find(name)

    def served(self, gpu: Gpu, backend: Backend) -> model.Calibration:
        return self._revisions.served(Subject(gpu, backend))

    def scorecard(self, gpu: Gpu, backend: Backend, served: model.Calibration) -> Scorecard | None:
        is_refit = served != model.shipped_calibration(gpu, backend)
        return self._scorecard(Subject(gpu, backend).target, served.revision) if is_refit else None

    def _read_scorecard(self, target: Target, revision: str) -> Scorecard | None:
        stored = self.store.calibrations.find(target, revision)
        return Scorecard.from_bytes(stored.scorecard) if stored and stored.scorecard else None

    def timed_problems(
        self, gpu: Gpu, backend: Backend, precision: str, layout: str
    ) -> Collection[Problem]:
        return self.store.samples.problems(Subject(gpu, backend).target, precision, layout)

    # Timings

    def commit(self, request: CommitRequest) -> reports.Receipt:
        batch = request.batch(request.gpu, request.backend, request.kernel_version)
        import_id, remarks = self.intake.commit(batch, _sender(request), request.idempotency_key)
        if remarks.suspect:
            return reports.Receipt(len(batch.timings), True, remarks.notes, import_id)
        return reports.Receipt(len(batch.timings), notes=remarks.notes or None)

    def import_file(self, request: files.ImportFileRequest) -> reports.ImportReport:
        facts, file = request.facts(), request.file()
        with open_content(file) as stream:
            source = Source(stream, "body", request.max_bytes)
            if form := timings_format(source, facts):
                sender = f"file:{file_name(file.name)}" if isinstance(file, Path) else None
                return self.intake.import_file(source, form, facts, sender or _sender(request))
            return report_shapes(source, facts, may_build_models=not request.caller.name)

    def timings(self, request: TimingsRequest) -> reports.TimingPage:
        given = request.values()
        given["gpu"] = self._gpu_name(request.gpu)
        is_all = request.backend == ALL_BACKENDS
        given["backend"] = None if is_all else self.find_backend(request.backend).name
        limit, offset, order = map(given.pop, ("limit", "offset", "order"))
        filters = {name: value for name, value in given.items() if value is not None}
        return self.store.timings.page(filters, min(limit, MAX_PAGE), offset, order == "newest")

    def timed_configs(self, request: queries.TimedConfigsRequest) -> TimedConfigs:
        problem, evidence = as_problem(request.problem), self.evidence(request.gpu, request)
        runs = evidence.runs(problem)
        return timed_configs(problem, **evidence.arguments(), timings=runs, count=request.count)

    def retract(self, request: RetractRequest) -> reports.Retraction:
        named = request.source, request.worker, request.import_id
        return self.calibrating.retract(_sender(request), *named)

    # Calibrations

    def calibrate(
        self, request: CalibrateRequest
    ) -> Future[reports.RefitReport] | reports.QueuedRefit:
        gpu, backend = subject = self.catalog.subject(request.gpu, request.backend)
        if not request.caller.is_admin and self.store.calibrations.is_held(subject.target):
            raise ConflictError(
                "gpu", f"{gpu.name} is held by a rollback, which only an admin's refit can end"
            )
        refit = self.calibrating.refit(gpu.name, backend.name)
        return refit if request.wait else reports.QueuedRefit(gpu.name, backend.name)

    def calibrations(self, request: CalibrationsRequest) -> reports.CalibrationHistory:
        return self.calibrating.history(self._gpu_name(request.gpu), request.backend)

    def roll_back(self, request: RollBackRequest) -> reports.Rollback:
        return self.calibrating.roll_back(request.gpu, request.backend, request.revision)

    # GPUs and backends

    def put_gpu(self, request: catalog.PutGpuRequest) -> Gpu | Created[Gpu]:
        gpu, is_new = self.catalog.gpus.define(**request.values())
        return Created(gpu) if is_new else gpu

    def delete_gpu(self, request: catalog.DeleteGpuRequest) -> Gpu:
        return self.catalog.gpus.delete(request.name)

    def backends(self, _: catalog.BackendsRequest) -> tuple[reports.BackendInfo, ...]:
        return self.catalog.backends.all()

    def backend(self, request: catalog.BackendRequest) -> reports.BackendInfo:
        return self.catalog.backends.describe(request.name)

    def put_backend(
        self, request: catalog.PutBackendRequest
    ) -> reports.BackendInfo | Created[reports.BackendInfo]:
        options = as_options(request.properties, request.flags, request.constraints)
        backend, is_new = self.catalog.backends.put(
            request.name, request.base, request.kernel_version, request.description, options
        )
        return Created(backend) if is_new else backend

    def delete_backend(self, request: catalog.DeleteBackendRequest) -> reports.BackendInfo:
        return self.catalog.backends.delete(request.name)

    def whoami(self, request: catalog.WhoamiRequest) -> reports.Identity:
        own = request.caller.scopes
        granted = (scope for scope, by in GRANTED_BY.items() if not by.isdisjoint(own))
        return reports.Identity(_sender(request), tuple(granted))

    # Jobs and workers

    def submit_job(self, request: SubmitJobRequest) -> Job:
        return self._planning.submit(request, _sender(request))

    def validate_moe(self, request: moe.ValidateMoeRequest) -> Job:
        return self._planning.validate_moe(request, _sender(request))

    def jobs(self, request: JobsRequest) -> JobPage:
        limit = min(request.limit, MAX_JOBS_PAGE)
        return self.store.jobs.page(self._gpu_name(request.gpu), limit, request.offset)

    def job(self, request: JobRequest) -> Job:
        """At once: only a server waits."""
        return self.store.jobs.get(request.id)

    def cancel_job(self, request: CancelJobRequest) -> Job:
        return self.store.jobs.cancel(request.id)

    def fleet(self, _: FleetRequest) -> FleetStatus:
        return self.dispatching.status()

    def claim_lease(self, request: leases.ClaimLeaseRequest) -> Lease | None:
        gpu: Any = request.gpu
        conditions = Conditions(
            gpu,
            request.backend,
            kernel_version=request.kernel_version,
            environment=request.environment or {},
        )
        return self.dispatching.claim(
            request.worker, conditions, _sender(request), request.any_method
        )

    def renew_lease(self, request: leases.RenewLeaseRequest) -> LeaseTerm:
        self.store.leases.renew(request.lease, self.dispatching.lease_s)
        return LeaseTerm(self.dispatching.lease_s)

    def commit_result(self, request: leases.CommitResultRequest) -> reports.Receipt:
        held = self.store.leases.find(request.lease)
        batch = request.batch(*held.target)
        self.dispatching.finish(request.lease, held, batch, request.skipped, _sender(request))
        return reports.Receipt(len(batch.timings))

    def release_lease(self, request: leases.ReleaseLeaseRequest) -> LeaseTerm:
        self.store.leases.release(request.lease, request.reason, request.crashed)
        return LeaseTerm(0)

    def _gpu_name(self, gpu: Gpu | str | int | None) -> str | None:
        return None if gpu is None else self.find_gpu(gpu).name


def _sender(request: Request[Any]) -> str:
    return request.caller.name or "command line"
