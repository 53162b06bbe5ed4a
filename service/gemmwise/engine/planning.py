"""Turns requests for measurements into jobs."""

import contextlib
from collections.abc import Sequence

from gemmwise.backends.base import require_kernel
from gemmwise.backends.constrained.budget import search_budget
from gemmwise.backends.cuda.backend import CudaBackend
from gemmwise.engine.catalog import Catalog, Subject
from gemmwise.engine.demand import Demand
from gemmwise.engine.queries import Asking, Question
from gemmwise.model.answers.discovery import MAX_COUNT as MAX_ENTRIES
from gemmwise.store import Store
from gemmwise.types.checks import whole_number
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.jobs import Job
from gemmwise.types.layout import parse_layout
from gemmwise.types.precision import parse_precision
from gemmwise.types.problem import Problem
from gemmwise.types.workloads import located

MAX_CONFIGS = 1000
_EXPLORED_PROBLEMS = 8
_EXPLORED_CONFIGS = 16


class Planning:
    def __init__(
        self, store: Store, catalog: Catalog, asking: Asking, demand: Demand | None
    ) -> None:
        self._jobs = store.jobs
        self._workers = store.workers
        self._catalog = catalog
        self._asking = asking
        self._demand = demand

    @search_budget("problems")
    def validate(
        self, gpu: str | int, backend: str, count: int, source: str, problems: Sequence[Problem]
    ) -> Job:
        """Time the `count` configs that each problem's ranking now starts with."""
        subject = self._subject(gpu, backend, problems)
        count = whole_number("count", count, high=MAX_CONFIGS)
        if (size := len(set(problems)) * count) > MAX_ENTRIES:
            raise TooLargeError(
                "count", f"makes {size:,} entries; a job has at most {MAX_ENTRIES:,}, so split it"
            )
        request = count, sorted({problem.key for problem in problems})
        if same := self._jobs.find("validate", subject.target, source, request):
            return same
        work: dict[Problem, list[Config]] = {}
        for index, problem in enumerate(problems):
            try:
                work[problem] = work.get(problem) or self._leaders(subject, problem, count)
            except InputError as error:
                raise located(error, f"problems[{index}]") from None
        return self._jobs.add("validate", subject.target, work, source, request)

    def discover(
        self,
        gpu: str | int,
        backend: str,
        count: int,
        source: str,
        precision: str = "TST",
        layout: str = "TN",
        among: Sequence[Problem] | None = None,
    ) -> Job:
        subject = self._subject(gpu, backend, among or ())
        if among:
            among = list(dict.fromkeys(among))
            precision, layout = among[0].precision, among[0].layout
        precision, layout = str(parse_precision(precision)), str(parse_layout(layout))
        request = count, precision, layout, sorted(problem.key for problem in among or ())
        if same := self._jobs.find("discover", subject.target, source, request):
            return same
        work: dict[Problem, list[Config]] = {}
        for entry in self._asking.discovery_set(gpu, backend, precision, layout, count, among):
            work.setdefault(entry.problem, []).append(entry.config)
        return self._jobs.add("discover", subject.target, work, source, request)

    def explore(self, subject: Subject) -> bool:
        """Queue what users have asked about, for a worker that is idle. False if there is none."""
        if self._demand is None:
            return False
        work = {}
        for problem in self._demand.take(*subject.target[:2], _EXPLORED_PROBLEMS):
            with contextlib.suppress(InputError):
                require_kernel(subject.backend.missing_kernel(problem))
                work[problem] = self._leaders(subject, problem, _EXPLORED_CONFIGS)
        if work:
            self._jobs.add("explore", subject.target, work, "server")
        return bool(work)

    def _subject(self, gpu: str | int, backend: str, problems: Sequence[Problem]) -> Subject:
        self._catalog.refresh()
        subject = self._catalog.subject(gpu, backend)
        name = subject.backend.name
        if isinstance(subject.backend, CudaBackend) and not any(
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
                require_kernel(subject.backend.missing_kernel(problem))
            except InputError as error:
                raise located(error, f"problems[{index}]") from None
        return subject

    def _leaders(self, subject: Subject, problem: Problem, count: int) -> list[Config]:
        ranking = self._asking.best(problem, Question(*subject.target[:2]), count)
        if not ranking.configs:
            raise InputError("problem", f"every config has failed on {problem}; leave it out")
        return [entry.config for entry in ranking.configs]
