"""Turns requests for measurements into jobs."""

import contextlib
from collections.abc import Sequence

from gemmwise.backends.constrained.budget import search_budget
from gemmwise.engine.catalog import Catalog, Subject
from gemmwise.engine.demand import Demand
from gemmwise.engine.shipped import Engine
from gemmwise.model.answers.discovery import MAX_COUNT as MAX_ENTRIES
from gemmwise.model.answers.moe_tables import shortlist
from gemmwise.model.answers.search import all_failed
from gemmwise.requests.jobs import SubmitJobRequest
from gemmwise.requests.moe import ValidateMoeRequest
from gemmwise.requests.queries import DiscoverySetRequest
from gemmwise.requests.ranking import RankRequest
from gemmwise.store import Store
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT
from gemmwise.types.backends import MEASURED_BACKENDS
from gemmwise.types.checks import whole_number
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError, OverloadedError, TooLargeError
from gemmwise.types.jobs import Job
from gemmwise.types.problem import SCALE_FIELDS, Problem, given_scales
from gemmwise.types.workloads import as_workload, located

MAX_CONFIGS = 1000
_EXPLORED_PROBLEMS = 8
_EXPLORED_CONFIGS = 16


class Planning:
    def __init__(
        self, store: Store, catalog: Catalog, engine: Engine, demand: Demand | None
    ) -> None:
        self._jobs = store.jobs
        self._workers = store.workers
        self._catalog = catalog
        self._engine = engine
        self._demand = demand

    def submit(self, request: SubmitJobRequest, source: str) -> Job:
        problems = [each for each, _ in as_workload(request.problems)] if request.problems else []
        if request.kind == "validate" and not problems:
            raise InputError("problems", "is missing; a validation needs a list of them")
        for name in ("precision", "layout", *SCALE_FIELDS):
            if problems and getattr(request, name):
                raise InputError(name, "cannot go with problems; give it in each of them")
        subject = self._subject(request.gpu, request.backend, problems)
        if request.kind == "validate":
            count = request.count or DEFAULT_COUNT
            return self._validate(subject, count, request.method, source, problems)
        like = problems[0] if problems else request
        wanted = DiscoverySetRequest(
            subject.gpu,
            backend=subject.backend.name,
            precision=like.precision or "TST",
            layout=like.layout or "TN",
            count=request.count or DEFAULT_DISCOVERY_COUNT,
            **given_scales(like),
        )
        return self._discover(
            subject, wanted, request.method, source, list(dict.fromkeys(problems))
        )

    @search_budget("problems")
    def _validate(
        self, subject: Subject, count: int, method: str, source: str, problems: Sequence[Problem]
    ) -> Job:
        """Time the `count` configs that each problem's ranking now starts with."""
        count = whole_number("count", count, high=MAX_CONFIGS)
        if (size := len(set(problems)) * count) > MAX_ENTRIES:
            raise TooLargeError(
                "count", f"makes {size:,} entries; a job has at most {MAX_ENTRIES:,}, so split it"
            )
        request = count, method, sorted({problem.key for problem in problems})
        if same := self._jobs.find("validate", subject.target, source, request):
            return same
        work: dict[Problem, list[Config]] = {}
        for index, problem in enumerate(problems):
            try:
                work[problem] = work.get(problem) or self._best_configs(
                    subject, problem, count, method
                )
            except InputError as error:
                raise located(error, f"problems[{index}]") from None
        return self._jobs.add("validate", subject.target, work, source, request, method)

    @search_budget("count")
    def _discover(
        self,
        subject: Subject,
        wanted: DiscoverySetRequest,
        method: str,
        source: str,
        among: list[Problem],
    ) -> Job:
        like = wanted.example()
        kind = like.precision, like.layout, *given_scales(like).items()
        request = wanted.count, method, *kind, sorted(problem.key for problem in among)
        if same := self._jobs.find("discover", subject.target, source, request):
            return same
        work: dict[Problem, list[Config]] = {}
        for entry in self._engine.discovery_set(wanted, among or None):
            subject.backend.plain.check_measurable(entry.problem)
            work.setdefault(entry.problem, []).append(entry.config)
        return self._jobs.add("discover", subject.target, work, source, request, method)

    def validate_moe(self, request: ValidateMoeRequest, source: str) -> Job:
        work = shortlist(self._engine.layer_model(request), request.tokens, request.count)
        subject = self._subject(request.gpu, request.engine, list(work))
        asked = "moe", request.count, sorted(problem.key for problem in work)
        same = self._jobs.find("validate", subject.target, source, asked)
        return same or self._jobs.add("validate", subject.target, work, source, asked)

    def explore(self) -> None:
        """Queue what users have asked about, for the live workers that have nothing waiting.

        Not when a worker asks, since it may never ask the process that has heard the questions.
        """
        if not (self._demand and (asked := self._demand.subjects())):
            return
        asked &= self._workers.served()
        asked -= {(depth.gpu, depth.backend) for depth in self._jobs.depths() if depth.queued}
        for gpu, backend in asked:
            work = {}
            for problem in self._demand.take(gpu, backend, _EXPLORED_PROBLEMS):
                with contextlib.suppress(InputError):
                    subject = self._catalog.subject(gpu, backend)
                    subject.backend.plain.check_measurable(problem)
                    work[problem] = self._best_configs(subject, problem, _EXPLORED_CONFIGS)
            if work:
                with contextlib.suppress(OverloadedError):
                    self._jobs.add("explore", subject.target, work, "server")

    def _subject(self, gpu: object, backend: str, problems: Sequence[Problem]) -> Subject:
        self._catalog.refresh()
        subject = self._catalog.subject(gpu, backend)
        name = subject.backend.name
        if not (subject.backend.is_custom or name in MEASURED_BACKENDS) and not any(
            worker.backend == name for worker in self._workers.all()
        ):
            raise InputError(
                "backend",
                f"`gemmwise worker` cannot run {name} kernels, and no other worker has asked for "
                "them; time a discovery set and commit its timings, or start your own worker first",
            )
        for index, problem in enumerate(problems):
            try:
                subject.backend.check_problem(problem, subject.gpu)
                subject.backend.plain.check_measurable(problem)
            except InputError as error:
                raise located(error, f"problems[{index}]") from None
        return subject

    def _best_configs(
        self, subject: Subject, problem: Problem, count: int, method: str = "profiler"
    ) -> list[Config]:
        request = RankRequest(
            problem, subject.gpu, backend=subject.backend.name, count=count, method=method
        )
        ranking = self._engine.rank(request)
        if not ranking.configs:
            raise all_failed(problem)
        return [entry.config for entry in ranking.configs]
