"""Answers from the served calibrations and the stored timings."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gemmwise import model
from gemmwise.backends.constrained.backend import Constrained, constrain, options_of
from gemmwise.backends.constrained.budget import search_budget
from gemmwise.engine.catalog import Catalog, Subject
from gemmwise.engine.denylist import Denylist
from gemmwise.engine.revisions import Revisions
from gemmwise.engine.toolchains import Release, relevant, triton_release
from gemmwise.model.answers import paddings, sweeps, workloads
from gemmwise.model.answers.evidence import applicable
from gemmwise.model.calibration.observed_configs import proposals
from gemmwise.store import Horizon, Store
from gemmwise.store.schema import NOW
from gemmwise.store.timings import Run
from gemmwise.types import checks
from gemmwise.types.arguments import ConfigLike, rank_candidates
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.layout import parse_layout
from gemmwise.types.options import NO_OPTIONS, Options
from gemmwise.types.precision import parse_precision
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import DiscoveryEntry, Estimate, Ranking
from gemmwise.types.sweeps import Grid, Paddings, Sweep
from gemmwise.types.timing import CACHE_STATES, METHODS, Timing
from gemmwise.types.workloads import RangeCover, Span, Workload

# Within these, an answer takes a few milliseconds at most.
_QUICK_COUNT = 64
_QUICK_TIMINGS = 1000
_PROBE_SHAPES = ((4096, 4096, 4096), (16, 4096, 32768), (512, 512, 32768), (4096, 64, 4096))


class Question(NamedTuple):
    """Whom to ask, and on what scale."""

    gpu: str | int
    backend: str = "triton"
    method: str = "profiler"
    cache: str = "cold"
    revision: str | None = None
    triton_version: str | None = None
    options: Options = NO_OPTIONS


class _Evidence(NamedTuple):
    subject: Subject
    calibration: model.Calibration
    method: str
    cache: str
    horizon: Horizon
    triton: Release | None

    def arguments(self) -> dict[str, Any]:
        """What every answer of the model starts from."""
        return {
            "gpu": self.subject.gpu,
            "backend": self.subject.backend,
            "calibration": self.calibration,
            "method": self.method,
            "cache": self.cache,
        }

    def settle(self, problem: Problem) -> Problem:
        return options_of(self.subject.backend).settle(problem)


class Asking:
    def __init__(
        self, store: Store, catalog: Catalog, revisions: Revisions, denylist: Denylist
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._revisions = revisions
        self._denylist = denylist

    def best(self, problem: Problem, question: Question, count: int) -> Ranking:
        evidence = self._evidence(question)
        timings = self._timings(evidence, problem)
        return model.rank(problem, **evidence.arguments(), timings=timings, count=count)

    def best_if_quick(self, problem: Problem, question: Question, count: int) -> Ranking | None:
        """For an event loop: None if the answer could wait on anything, or take long."""
        if not (
            self._store.database.is_local
            and count <= _QUICK_COUNT
            and question.revision is None
            and question.gpu in self._catalog.gpus
            and question.backend in self._catalog.backends
        ):
            return None
        evidence = self._evidence(question)
        if options_of(evidence.subject.backend) is not NO_OPTIONS:
            return None
        runs = self._runs(evidence, problem, limit=_QUICK_TIMINGS)
        if len(runs) == _QUICK_TIMINGS:
            return None
        timings = self._with_denied(evidence, problem, relevant(runs, evidence.triton))
        return model.rank(problem, **evidence.arguments(), timings=timings, count=count)

    def rank(
        self, problem: Problem, question: Question, candidates: Iterable[ConfigLike]
    ) -> Ranking:
        question.options.check_for_candidates()
        evidence = self._evidence(question)

        def rank(sound: list[Config]) -> Ranking:
            timings = self._with_denied(evidence, problem, self._stored(evidence, problem), sound)
            return model.rank(problem, **evidence.arguments(), timings=timings, candidates=sound)

        return rank_candidates(candidates, rank)

    def estimate(self, problem: Problem, question: Question, config: Config) -> Estimate:
        evidence = self._evidence(question)
        problem = evidence.settle(problem)
        timings = applicable(problem, *evidence.subject, self._stored(evidence, problem))
        return model.estimate(problem, **evidence.arguments(), timings=timings, config=config)

    @search_budget("problems")
    def workload(
        self, items: Sequence[tuple[Problem, int]], question: Question, count: int
    ) -> Workload:
        return workloads.rank_workload(items, **self._about_many(question), count=count)

    @search_budget("max_priced")
    def cover(self, span: Span, question: Question) -> RangeCover:
        evidence = self._evidence(question)
        settled = evidence.settle(span.at(span.values[-1]))
        span = dataclasses.replace(span, fields={**span.fields, "fast_accum": settled.fast_accum})
        largest, target = span.at(span.values[-1]), evidence.subject.target
        return workloads.cover_range(
            span,
            **evidence.arguments(),
            maybe_timed=self._store.timings.timed_m(largest, span.values[0], target),
            timings_of=functools.partial(self._timings, evidence),
            failures_of=lambda problem: self._with_denied(evidence, problem, []),
        )

    @search_budget("axes")
    def sweep(self, grid: Grid, question: Question) -> Sweep:
        return sweeps.sweep(grid, **self._about_many(question))

    @search_budget("problem")
    def paddings(self, problem: Problem, question: Question) -> Paddings:
        return paddings.find_paddings(problem, **self._about_many(question))

    @search_budget("count")
    def discovery_set(
        self,
        gpu: str | int,
        backend: str,
        precision: str,
        layout: str,
        count: int,
        among: Sequence[Problem] | None = None,
    ) -> list[DiscoveryEntry]:
        subject = self._catalog.subject(gpu, backend)
        precision, layout = str(parse_precision(precision)), str(parse_layout(layout))
        constrained, calibration = constrain(subject.backend), self._revisions.served(subject)
        if isinstance(constrained, Constrained):
            probes = among or [Problem(*shape, 1, precision, layout) for shape in _PROBE_SHAPES]
            _require_a_config(probes, Subject(subject.gpu, constrained), calibration)
        entries = model.discovery_set(
            subject.gpu,
            constrained,
            calibration,
            precision=precision,
            layout=layout,
            count=count,
            known=self._store.samples.problems(subject.target, precision, layout),
            among=among,
        )
        settle = options_of(constrained).settle
        return [DiscoveryEntry(settle(entry.problem), entry.config) for entry in entries]

    def _evidence(self, question: Question) -> _Evidence:
        gpu = self._catalog.gpus.find(question.gpu)
        backend, _, history = self._catalog.backends.definition(question.backend)
        subject = Subject(gpu, backend)
        method = checks.one_of("method", question.method, METHODS)
        cache = checks.one_of("cache", question.cache, CACHE_STATES)
        revision, version = (
            history.split(question.revision) if history else (question.revision, None)
        )
        if revision is None:
            calibration, horizon = self._revisions.served(subject), NOW
        else:
            calibration, horizon = self._revisions.pinned(subject, revision)
        if history:
            backend, calibration = history.select(version, horizon, backend, calibration)
        subject = Subject(gpu, constrain(backend, question.options))
        triton = triton_release(question.triton_version)
        return _Evidence(subject, calibration, method, cache, horizon, triton)

    def _timings(self, evidence: _Evidence, problem: Problem) -> list[Timing]:
        return self._with_denied(evidence, problem, self._stored(evidence, problem))

    def _stored(self, evidence: _Evidence, problem: Problem) -> list[Timing]:
        return relevant(self._runs(evidence, problem), evidence.triton)

    def _runs(self, evidence: _Evidence, problem: Problem, limit: int | None = None) -> list[Run]:
        subject, _, method, cache, horizon, _ = evidence
        return self._store.timings.of_problem(
            evidence.settle(problem), subject.target, method, cache, horizon, limit
        )

    def _with_denied(
        self,
        evidence: _Evidence,
        problem: Problem,
        stored: list[Timing],
        candidates: Sequence[Config] = (),
    ) -> list[Timing]:
        subject, calibration, *_, horizon, triton = evidence
        problem = evidence.settle(problem)
        if not (bars := self._denylist.on(problem, subject.target, horizon, triton)):
            return stored
        subject.backend.check_problem(problem, subject.gpu)
        return bars.apply(stored, proposals(problem, *subject, calibration).table, candidates)

    def _about_many(self, question: Question) -> dict[str, Any]:
        evidence = self._evidence(question)
        return evidence.arguments() | {"timings_of": functools.partial(self._timings, evidence)}


def _require_a_config(
    problems: Sequence[Problem], subject: Subject, calibration: model.Calibration
) -> None:
    """Or else a discovery set would try thousands of shapes, and then blame its count."""
    errors = []
    for problem in problems:
        try:
            model.rank(problem, *subject, calibration, count=1)
        except InputError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
