"""Routes that queue, follow and cancel jobs, and show the fleet."""

import asyncio
import math
import time
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request
from starlette.concurrency import run_in_threadpool

from gemmwise.engine import Engine
from gemmwise.server import limits
from gemmwise.server.access import source_of
from gemmwise.server.openapi import operation
from gemmwise.server.reading import AnEngine, WritingBody, a_number, json_fields, query_fields
from gemmwise.server.responses import Json
from gemmwise.server.schemas import fleet as schemas
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT
from gemmwise.types.checks import one_of, shown
from gemmwise.types.errors import InputError, NotFoundError
from gemmwise.types.jobs import MAX_ID, FleetStatus, Job, JobPage
from gemmwise.types.workloads import as_workload

router = APIRouter(prefix="/v1", tags=["jobs"])
JobId = Annotated[str, Path(alias="id", examples=["1"])]
_POLL_S = 0.2


@router.post("/jobs", **operation(Job, body=schemas.JobRequest, errors=(429,)))
def submit_job(request: Request, body: WritingBody, engine: AnEngine) -> Json:
    """Queue configs for workers to time. Entries that are already queued are timed only once."""
    query_fields(request)
    return Json(_submit(engine, json_fields(body, schemas.JobRequest), source_of(request)))


@router.get("/jobs", **operation(JobPage, query=schemas.JobsQuery))
def list_jobs(request: Request, engine: AnEngine) -> Json:
    """The unfinished jobs and then the others, each newest first."""
    fields = query_fields(request, schemas.JobsQuery)
    gpu = None if fields["gpu"] is None else engine.catalog.gpus.find(fields["gpu"]).name
    limit, offset = (a_number(name, fields[name], 0, MAX_ID) for name in ("limit", "offset"))
    return Json(engine.store.jobs.page(gpu, min(limit, limits.MAX_JOBS_PAGE), offset))


@router.get("/jobs/{id}", **operation(Job, query=schemas.JobQuery, errors=(404,)))
async def get_job(request: Request, job_id: JobId, engine: AnEngine) -> Json:
    """A job's state and progress, at once or after waiting for its end."""
    deadline = time.monotonic() + _wait_s(query_fields(request, schemas.JobQuery)["wait"])
    while True:
        # Another server may end it, so only the database can tell.
        job = await run_in_threadpool(engine.store.jobs.get, _number(job_id))
        left_s = deadline - time.monotonic()
        if job.ended_at or left_s <= 0 or await request.is_disconnected():
            return Json(job)
        await asyncio.sleep(min(_POLL_S, left_s))


@router.post("/jobs/{id}/cancel", **operation(Job, errors=(404,)))
def cancel_job(request: Request, job_id: JobId, engine: AnEngine) -> Json:
    """Its timings so far stay, as does work that another job waits for. One that has ended is
    returned as it is."""
    query_fields(request)
    return Json(engine.store.jobs.cancel(_number(job_id)))


@router.get("/fleet", **operation(FleetStatus))
def get_fleet(request: Request, engine: AnEngine) -> Json:
    """The workers, the depth of each queue, and the latest trouble that was no config's fault."""
    query_fields(request)
    return Json(engine.dispatching.status())


def _submit(engine: Engine, fields: dict[str, Any], source: str) -> Job:
    is_validation = one_of("kind", fields["kind"], schemas.JOB_KINDS) == "validate"
    usual = DEFAULT_COUNT if is_validation else DEFAULT_DISCOVERY_COUNT
    count = usual if fields["count"] is None else a_number("count", fields["count"])
    subject = fields["gpu"], fields["backend"]
    if fields["problems"] is None:
        if is_validation:
            raise InputError("problems", "is missing; a validation needs a list of them")
        precision, layout = fields["precision"] or "TST", fields["layout"] or "TN"
        return engine.planning.discover(*subject, count, source, precision, layout)
    for name in ("precision", "layout"):
        if fields[name] is not None:
            raise InputError(name, "cannot go with problems; give it in each of them")
    problems = [problem for problem, _ in as_workload(fields["problems"])]
    if is_validation:
        return engine.planning.validate(*subject, count, source, problems)
    return engine.planning.discover(*subject, count, source, among=problems)


def _number(job_id: str) -> int:
    if job_id.isascii() and job_id.isdecimal() and len(job_id) < len(str(MAX_ID)):
        return int(job_id)
    raise NotFoundError("id", f"there is no job {shown(job_id)}; GET /v1/jobs lists them")


def _wait_s(text: str | float) -> float:
    """Takes `true` as well, as a refit's `wait` does."""
    try:
        seconds = float({"true": math.inf, "false": 0}.get(str(text).lower(), text))
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError("wait", f"got {shown(text)}; give seconds, 0 or more")
    return min(seconds, limits.MAX_WAIT_S)
