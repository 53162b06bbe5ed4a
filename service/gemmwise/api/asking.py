"""Routes that answer questions."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Request

from gemmwise._arguments import as_problem
from gemmwise._fields import defaults_of, whole_number
from gemmwise.advisor import Question
from gemmwise.answers import DiscoveryEntry, Estimate, Ranking
from gemmwise.api import limits, schemas
from gemmwise.api.openapi import operation
from gemmwise.api.reading import (
    AnAdvisor,
    a_list,
    a_name,
    body_of,
    json_fields,
    query_fields,
    within,
)
from gemmwise.api.responses import Json
from gemmwise.config import Config
from gemmwise.formats.typed import problem_fields, read_size
from gemmwise.gpus import Gpu, list_gpus
from gemmwise.problem import Problem

router = APIRouter(prefix="/v1", tags=["ask"])
Body = Annotated[bytes, body_of(limits.MAX_QUESTION_BYTES)]


@dataclass(frozen=True)
class DiscoverySet:
    entries: tuple[DiscoveryEntry, ...]


@dataclass(frozen=True)
class GpuList:
    gpus: tuple[Gpu, ...]


@router.get("/configs", **operation(Ranking, query=schemas.ConfigsQuery))
def get_configs(request: Request, advisor: AnAdvisor) -> Json:
    """The best configs for a GEMM, fastest first, with cuBLAS's expected time."""
    fields = query_fields(request, schemas.ConfigsQuery)
    texts = {name: fields[name] for name in defaults_of(Problem) if isinstance(fields[name], str)}
    problem = Problem.from_dict(problem_fields(texts))
    return Json(advisor.best(_question(fields, problem), _count(fields)))


@router.post("/configs", **operation(Ranking, body=schemas.ConfigsRequest))
def post_configs(request: Request, body: Body, advisor: AnAdvisor) -> Json:
    """The same as `GET /v1/configs`, with the question as JSON."""
    query_fields(request)
    fields = json_fields(body, schemas.ConfigsRequest)
    return Json(advisor.best(_question(fields), _count(fields)))


@router.post("/rank", **operation(Ranking, body=schemas.RankRequest))
def rank(request: Request, body: Body, advisor: AnAdvisor) -> Json:
    """Rank your own candidates. Those that cannot run are `rejected`, each with its reason."""
    query_fields(request)
    fields = json_fields(body, schemas.RankRequest)
    candidates = a_list("candidates", fields["candidates"], limits.MAX_CANDIDATES)
    return Json(advisor.rank(_question(fields), candidates))


@router.post("/estimate", **operation(Estimate, body=schemas.EstimateRequest))
def estimate(request: Request, body: Body, advisor: AnAdvisor) -> Json:
    """One config's runtime, bottleneck and silicon metrics."""
    query_fields(request)
    fields = json_fields(body, schemas.EstimateRequest)
    config = within("config", Config.from_dict, fields["config"])
    return Json(advisor.estimate(_question(fields), config))


@router.get("/discovery-set", **operation(DiscoverySet, query=schemas.DiscoveryQuery))
def get_discovery_set(request: Request, advisor: AnAdvisor) -> Json:
    """What is most worth timing, given what is stored. `gemmwise measure` takes the answer."""
    fields = query_fields(request, schemas.DiscoveryQuery)
    fields["count"] = _count(fields)
    return Json(DiscoverySet(tuple(advisor.discovery_set(**fields))))


@router.get("/gpus", **operation(GpuList))
def get_gpus(request: Request) -> Json:
    """Every known GPU, with its datasheet figures."""
    query_fields(request)
    return Json(GpuList(list_gpus()))


def _question(fields: dict[str, Any], problem: Problem | None = None) -> Question:
    return Question(
        problem=problem or within("problem", as_problem, fields["problem"]),
        gpu=fields["gpu"],
        backend=fields["backend"],
        method=fields["method"],
        cache=fields["cache"],
        revision=None if fields["revision"] is None else a_name("revision", fields["revision"]),
    )


def _count(fields: dict[str, Any]) -> int:
    count = fields["count"]
    return whole_number("count", read_size("count", count) if isinstance(count, str) else count)
