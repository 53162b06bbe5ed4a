"""Routes that answer questions."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from gemmwise.engine import Engine
from gemmwise.formats.typed import problem_fields
from gemmwise.server import limits
from gemmwise.server.openapi import operation
from gemmwise.server.reading import (
    AnEngine,
    QuestionBody,
    a_list,
    a_number,
    json_fields,
    query_fields,
    read_problem,
    read_question,
    within,
)
from gemmwise.server.responses import Json
from gemmwise.server.schemas import asking as schemas
from gemmwise.types.checks import defaults_of
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import DiscoveryEntry, Estimate, Ranking
from gemmwise.types.workloads import RangeCover, Workload, as_span, as_workload

router = APIRouter(prefix="/v1", tags=["ask"])


@dataclass(frozen=True)
class DiscoverySet:
    entries: tuple[DiscoveryEntry, ...]


@router.get("/configs", **operation(Ranking, query=schemas.ConfigsQuery))
async def get_configs(request: Request) -> Json:
    """The best configs for a GEMM, fastest first, with cuBLAS's expected time."""
    fields = query_fields(request, schemas.ConfigsQuery)
    texts = {name: fields[name] for name in defaults_of(Problem) if isinstance(fields[name], str)}
    problem = Problem.from_dict(problem_fields(texts))
    return await _best(request, problem, fields)


@router.post("/configs", **operation(Ranking, body=schemas.ConfigsRequest))
async def post_configs(request: Request, body: QuestionBody) -> Json:
    """The same as `GET /v1/configs`, with the question as JSON, and with options."""
    query_fields(request)
    fields = json_fields(body, schemas.ConfigsRequest)
    return await _best(request, read_problem(fields), fields)


@router.post("/rank", **operation(Ranking, body=schemas.RankRequest))
def rank(request: Request, body: QuestionBody, engine: AnEngine) -> Json:
    """Rank your own candidates. Those that cannot run are `rejected`, each with its reason."""
    query_fields(request)
    fields = json_fields(body, schemas.RankRequest)
    candidates = a_list("candidates", fields["candidates"], limits.MAX_CANDIDATES)
    return Json(engine.asking.rank(read_problem(fields), read_question(fields), candidates))


@router.post("/estimate", **operation(Estimate, body=schemas.EstimateRequest))
def estimate(request: Request, body: QuestionBody, engine: AnEngine) -> Json:
    """One config's runtime, bottleneck and silicon metrics."""
    query_fields(request)
    fields = json_fields(body, schemas.EstimateRequest)
    config = within("config", Config.from_dict, fields["config"])
    return Json(engine.asking.estimate(read_problem(fields), read_question(fields), config))


@router.get("/discovery-set", **operation(DiscoverySet, query=schemas.DiscoveryQuery))
def get_discovery_set(request: Request, engine: AnEngine) -> Json:
    """What is most worth timing, given what is stored. `gemmwise measure` takes the answer."""
    fields = query_fields(request, schemas.DiscoveryQuery)
    fields["count"] = _count(fields)
    return Json(DiscoverySet(tuple(engine.asking.discovery_set(**fields))))


@router.post("/workloads", **operation(Workload, body=schemas.WorkloadRequest))
def rank_workload(request: Request, body: QuestionBody, engine: AnEngine) -> Json:
    """A ranking of each of many problems, and their total time."""
    query_fields(request)
    fields = json_fields(body, schemas.WorkloadRequest)
    items = as_workload(fields["problems"])
    return Json(engine.asking.workload(items, read_question(fields), _count(fields)))


@router.post("/ranges", **operation(RangeCover, body=schemas.RangeRequest))
def cover_range(request: Request, body: QuestionBody, engine: AnEngine) -> Json:
    """The fewest configs that stay within a loss of the best at each M, with their intervals."""
    query_fields(request)
    fields = json_fields(body, schemas.RangeRequest)
    names = ("problem", "m_min", "m_max", "m_values", "max_loss", "max_priced")
    span = as_span(*(fields[name] for name in names))
    return Json(engine.asking.cover(span, read_question(fields)))


async def _best(request: Request, problem: Problem, fields: dict[str, Any]) -> Json:
    """A hop to a thread, or a dependency, costs a good part of a usual answer."""
    engine: Engine = request.app.state.engine
    arguments = problem, read_question(fields), _count(fields)

    def answer(ranking: Ranking) -> Json:
        if engine.demand:
            engine.demand.note(ranking)
        return Json(ranking)

    if quick := engine.asking.best_if_quick(*arguments):
        return answer(quick)
    return await run_in_threadpool(lambda: answer(engine.asking.best(*arguments)))


def _count(fields: dict[str, Any]) -> int:
    return a_number("count", fields["count"])
