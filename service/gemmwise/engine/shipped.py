"""The engine that answers questions. By itself it knows only the shipped calibrations.

Each operation imports what it alone needs, so that a first answer waits for no other's.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from gemmwise import model
from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.backends.constrained import constrain
from gemmwise.hardware.gpus import Gpu, find_gpu, list_gpus
from gemmwise.model.answers.evidence import applicable
from gemmwise.requests.base import Created, R, Request
from gemmwise.types.arguments import as_config, as_problem, rank_candidates
from gemmwise.types.checks import shown
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.options import NO_OPTIONS
from gemmwise.types.options.flags import TUNE_THE_MODEL
from gemmwise.types.problem import Problem, given_scales
from gemmwise.types.quantisation import Quantisation
from gemmwise.types.rankings import DiscoveryEntry, Estimate, NvfuserChoice, Ranking
from gemmwise.types.timing import Timing

if TYPE_CHECKING:
    from concurrent.futures import Future

    from gemmwise.model.answers.moe import LayerModel
    from gemmwise.model.calibration.scorecard import Scorecard
    from gemmwise.requests import catalog, files, moe, queries, ranking
    from gemmwise.types.accuracy import Accuracy, AccuracyList
    from gemmwise.types.moe import MoeRanking, MoeReview, MoeTables
    from gemmwise.types.plans import Plan
    from gemmwise.types.shapes import ShapeList
    from gemmwise.types.sweeps import Paddings, Sweep
    from gemmwise.types.workloads import RangeCover, Workload

_PROBE_SHAPES = ((4096, 4096, 4096), (16, 4096, 32768), (512, 512, 32768), (4096, 64, 4096))


@dataclass
class Evidence:
    """What an answer is made from. This kind has no timings."""

    gpu: Gpu
    backend: Backend
    calibration: model.Calibration
    method: str
    cache: str

    def arguments(self) -> dict[str, Any]:
        """What every answer of the model starts from."""
        return {
            "gpu": self.gpu,
            "backend": self.backend,
            "calibration": self.calibration,
            "method": self.method,
            "cache": self.cache,
        }

    def settle(self, problem: Problem) -> Problem:
        return self.backend.search_options.settle(problem)

    def runs(self, problem: Problem) -> list[Timing]:
        """The timings of this very problem."""
        return []

    def with_denied(
        self, problem: Problem, runs: Sequence[Timing] = (), candidates: Sequence[Config] = ()
    ) -> Sequence[Timing]:
        """The runs, and a failure for each config that gave a wrong result on such a problem."""
        return runs

    def timings(self, problem: Problem, candidates: Sequence[Config] = ()) -> Sequence[Timing]:
        return self.with_denied(problem, self.runs(problem), candidates)

    def timed_m(self, largest: Problem, least_m: int) -> Collection[int]:
        """The values of m at which a problem may have timings."""
        return ()


class Engine:
    """Threads may share one. A subclass that knows more overrides the methods at the end."""

    def run(self, request: Request[R]) -> R | Created[R] | Future[R]:
        """The request must have been checked."""
        answer: R = getattr(self, request.operation)(request)
        return answer

    def answer(self, request: Request[R]) -> R:
        """As `run`, but the bare answer, once it is there."""
        return cast(R, self.run(request))

    def rank(self, request: ranking.RankRequest) -> Ranking:
        problem, evidence = as_problem(request.problem), self.evidence(request.gpu, request)
        if request.candidates is None:
            timings = evidence.timings(problem)
            return model.rank(problem, **evidence.arguments(), timings=timings, count=request.count)

        def rank(sound: list[Config]) -> Ranking:
            timings = evidence.timings(problem, sound)
            return model.rank(problem, **evidence.arguments(), timings=timings, candidates=sound)

        request.options().check_for_candidates()
        return rank_candidates(request.candidates, rank)

    def estimate(self, request: queries.EstimateRequest) -> Estimate:
        evidence = self.evidence(request.gpu, request)
        problem, config = evidence.settle(as_problem(request.problem)), as_config(request.config)
        timings = applicable(problem, evidence.gpu, evidence.backend, evidence.runs(problem))
        return model.estimate(problem, **evidence.arguments(), timings=timings, config=config)

    def nvfuser_choice(self, request: queries.NvfuserChoiceRequest) -> NvfuserChoice:
        from gemmwise.model.answers.nvfuser import choose

        problem, evidence = as_problem(request.problem), self.evidence(request.gpu, request)
        own = None if request.config is None else as_config(request.config)
        return choose(problem, own, **evidence.arguments(), timings_of=evidence.timings)

    def rank_workload(self, request: queries.RankWorkloadRequest) -> Workload:
        from gemmwise.model.answers import workloads
        from gemmwise.types.workloads import as_workload

        items, evidence = as_workload(request.problems), self.evidence(request.gpu, request)
        return workloads.rank_workload(
            items,
            **evidence.arguments(),
            timings_of=evidence.timings,
            sustained_timings_of=replace(evidence, method="sustained").timings,
            count=request.count,
        )

    def cover_range(self, request: queries.CoverRangeRequest) -> RangeCover:
        from gemmwise.model.answers import ranges

        span, evidence = request.span(), self.evidence(request.gpu, request)
        largest = evidence.settle(span.at(span.values[-1]))
        return ranges.cover_range(
            replace(span, fields={**span.fields, "fast_accum": largest.fast_accum}),
            **evidence.arguments(),
            maybe_timed=evidence.timed_m(largest, span.values[0]),
            timings_of=evidence.timings,
            failures_of=evidence.with_denied,
        )

    def sweep(self, request: queries.SweepRequest) -> Sweep:
        from gemmwise.model.answers import sweeps

        grid, evidence = request.grid(), self.evidence(request.gpu, request)
        return sweeps.sweep(grid, **evidence.arguments(), timings_of=evidence.timings)

    def find_paddings(self, request: queries.FindPaddingsRequest) -> Paddings:
        from gemmwise.model.answers import paddings

        problem, evidence = as_problem(request.problem), self.evidence(request.gpu, request)
        return paddings.find_paddings(problem, **evidence.arguments(), timings_of=evidence.timings)

    def discovery_set(
        self, request: queries.DiscoverySetRequest, among: Sequence[Problem] | None = None
    ) -> list[DiscoveryEntry]:
        gpu, defined = self.find_gpu(request.gpu), self.find_backend(request.backend)
        backend, calibration = constrain(defined), self.served(gpu, defined)
        like = request.example()
        if (options := backend.search_options) is not NO_OPTIONS:
            probes = among or [replace(like, m=m, n=n, k=k) for m, n, k in _PROBE_SHAPES]
            _require_a_config(probes, gpu, backend, calibration)
        timed = self.timed_problems(gpu, defined, like.precision, like.layout)
        entries = model.discovery_set(
            *(gpu, backend, calibration),
            precision=like.precision,
            layout=like.layout,
            count=request.count,
            known=[each for each in timed if _loop_scales(each) == _loop_scales(like)],
            among=among,
            **given_scales(like),
        )
        return [DiscoveryEntry(options.settle(entry.problem), entry.config) for entry in entries]

    def moe_configs(self, request: moe.MoeConfigsRequest) -> MoeRanking:
        return self.layer_model(request).rank(request.tokens, request.count, request.candidates)

    def moe_tables(self, request: moe.MoeTablesRequest) -> MoeTables:
        from gemmwise.model.answers import moe_tables

        naming = request.triton_version, request.device_name
        return moe_tables.tables(self.layer_model(request), request.tokens, *naming)

    def review_moe_table(self, request: moe.ReviewMoeTableRequest) -> MoeReview:
        from gemmwise.model.answers import moe_tables

        return moe_tables.review(self.layer_model(request), request.table, request.down_table)

    def layer_model(self, request: moe.MoeQuery[Any]) -> LayerModel:
        from gemmwise.backends.moe.backend import MoeBackend
        from gemmwise.model.answers.moe import LayerModel
        from gemmwise.types.moe import as_layer

        query, gpu = request.query(), self.find_gpu(request.gpu)
        # A store's own backend may have the engine's name.
        source = self if isinstance(self.find_backend(query.backend), MoeBackend) else Engine()
        evidence = source.evidence(gpu, query)
        assert isinstance(evidence.backend, MoeBackend)
        subject = gpu, evidence.backend, evidence.calibration
        return LayerModel(as_layer(request.layer), request.routing(), *subject, evidence.timings)

    def accuracy(self, request: queries.AccuracyRequest) -> Accuracy:
        from gemmwise.model.answers.accuracy import with_refusal

        gpu, backend = self.find_gpu(request.gpu), self.find_backend(request.backend)
        return with_refusal(self._accuracy(gpu, backend), gpu, backend)

    def list_accuracy(self, request: queries.ListAccuracyRequest) -> AccuracyList:
        from gemmwise.model.answers import accuracy
        from gemmwise.types.accuracy import AccuracyList

        backend = self.find_backend(request.backend)
        details = (self._accuracy(gpu, backend) for gpu in self.all_gpus())
        return AccuracyList(backend.name, tuple(map(accuracy.summary, details)))

    def gpu(self, request: catalog.GpuRequest) -> Gpu:
        return self.find_gpu(request.name)

    def gpus(self, _: catalog.GpusRequest) -> tuple[Gpu, ...]:
        return self.all_gpus()

    def read_shapes(self, request: files.ReadShapesRequest) -> ShapeList:
        from gemmwise.formats.shapes import read_shapes

        return read_shapes(request.content, request.facts(), is_sent=bool(request.caller.name))

    def plan(self, request: files.PlanRequest) -> Plan:
        from gemmwise.backends.constrained.budget import check_budget
        from gemmwise.engine.workload_plans import make_plan
        from gemmwise.formats.shapes import read_shapes
        from gemmwise.requests.queries import RankWorkloadRequest
        from gemmwise.types.plans import MAX_PASSES
        from gemmwise.types.workloads import MAX_PROBLEMS

        gpus = list(dict.fromkeys(map(self.find_gpu, cast(list[Any], request.gpus))))
        listed = read_shapes(request.content, request.facts(), is_sent=bool(request.caller.name))
        if (passes := len({entry.tokens for entry in listed.entries})) > MAX_PASSES:
            raise TooLargeError("tokens", f"has {passes:,} counts; give at most {MAX_PASSES}")
        if (count := len({entry.problem for entry in listed.entries})) > MAX_PROBLEMS:
            raise TooLargeError("shapes", f"has {count:,} GEMMs; give at most {MAX_PROBLEMS:,}")
        question = {name: getattr(request, name) for name in ("backend", "method", "cache")}

        def rank(items: list[tuple[Problem, int]], gpu: Gpu) -> Workload:
            check_budget()
            return self.rank_workload(RankWorkloadRequest(items, gpu, count=1, **question))

        return make_plan(listed, gpus, rank)

    def _accuracy(self, gpu: Gpu, backend: Backend) -> Accuracy:
        from gemmwise.model.answers import accuracy

        served = self.served(gpu, backend)
        return accuracy.accuracy(gpu, backend, served, self.scorecard(gpu, backend, served))

    def evidence(self, gpu: Gpu | str | int, query: ranking.Query[Any]) -> Evidence:
        options = query.options()
        device, backend = self.find_gpu(gpu), self.find_backend(query.backend)
        if options.has(TUNE_THE_MODEL):
            raise InputError(
                "flags", f"{TUNE_THE_MODEL} needs stored timings; ask a server, or leave it out"
            )
        calibration = self.served(device, backend)
        if query.revision not in (None, calibration.revision):
            raise InputError(
                "revision",
                f"{shown(query.revision)} is not the shipped one, {calibration.revision}; omit it, "
                "or ask the server or the database that holds it",
            )
        return Evidence(device, constrain(backend, options), calibration, query.method, query.cache)

    def find_gpu(self, gpu: Gpu | str | int) -> Gpu:
        return find_gpu(gpu)

    def all_gpus(self) -> tuple[Gpu, ...]:
        return list_gpus()

    def find_backend(self, name: str) -> Backend:
        return find_backend(name)

    def served(self, gpu: Gpu, backend: Backend) -> model.Calibration:
        return model.shipped_calibration(gpu, backend)

    def scorecard(self, gpu: Gpu, backend: Backend, served: model.Calibration) -> Scorecard | None:
        """That of a refit."""
        return None

    def timed_problems(
        self, gpu: Gpu, backend: Backend, precision: str, layout: str
    ) -> Collection[Problem]:
        return ()


def _loop_scales(problem: Problem) -> Quantisation | None:
    """Unlike an epilogue's scales, these make another main loop, of which others teach little."""
    return problem.b.quantisation if problem.has_block_scales else None


def _require_a_config(
    problems: Sequence[Problem], gpu: Gpu, backend: Backend, calibration: model.Calibration
) -> None:
    """Or else a discovery set would try thousands of shapes, and then blame its count."""
    errors = []
    for problem in problems:
        try:
            model.rank(problem, gpu, backend, calibration, count=1)
        except InputError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
