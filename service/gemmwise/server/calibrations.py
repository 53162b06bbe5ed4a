"""Routes that refit the model, roll it back, retract its timings and list its revisions."""

import asyncio

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from gemmwise.formats.typed import read_flag
from gemmwise.server.access import is_admin, source_of
from gemmwise.server.openapi import answer_schema, operation
from gemmwise.server.reading import AnEngine, WritingBody, json_fields, optional_name, query_fields
from gemmwise.server.responses import Json
from gemmwise.server.schemas import learning as schemas
from gemmwise.types.errors import ConflictError
from gemmwise.types.reports import (
    CalibrationHistory,
    QueuedRefit,
    RefitReport,
    Retraction,
    Rollback,
)

router = APIRouter(prefix="/v1", tags=["learn"])


_REFIT = operation(RefitReport, query=schemas.RefitQuery, body=schemas.RefitRequest, errors=(409,))
_REFIT["responses"][202] = {"description": "Queued", "model": answer_schema(QueuedRefit)}


@router.post("/calibrations", **_REFIT)
async def calibrate(request: Request, body: WritingBody, engine: AnEngine) -> Json:
    """Refit to the stored timings. The fit is served only if it is no worse on held-out shapes."""
    wait = read_flag("wait", str(query_fields(request, schemas.RefitQuery)["wait"]))
    fields = json_fields(body, schemas.RefitRequest)
    gpu, backend = subject = await run_in_threadpool(engine.catalog.subject, **fields)
    is_held = await run_in_threadpool(engine.store.calibrations.is_held, subject.target)
    if is_held and not is_admin(request):
        raise ConflictError(
            "gpu", f"{gpu.name} is held by a rollback, which only an admin's refit can end"
        )
    refit = await run_in_threadpool(engine.calibrating.refit, gpu.name, backend.name)
    if not wait:
        return Json(QueuedRefit(gpu.name, backend.name), 202)
    # Others may share this refit, so a client that gives up must not cancel it.
    return Json(await asyncio.shield(asyncio.wrap_future(refit)))


@router.get("/calibrations", **operation(CalibrationHistory, query=schemas.CalibrationsQuery))
def list_calibrations(request: Request, engine: AnEngine) -> Json:
    """The revisions that a request can pin, and the latest refits and rollbacks."""
    return Json(engine.calibrating.history(**query_fields(request, schemas.CalibrationsQuery)))


@router.post("/rollbacks", **operation(Rollback, body=schemas.RollbackRequest, errors=(409,)))
def roll_back(request: Request, body: WritingBody, engine: AnEngine) -> Json:
    """Serve a revision again. Automatic refits stop until someone asks for a refit."""
    query_fields(request)
    fields = json_fields(body, schemas.RollbackRequest)
    optional_name("revision", fields["revision"])
    return Json(engine.calibrating.roll_back(**fields))


@router.post("/retractions", **operation(Retraction, body=schemas.RetractionRequest, errors=(404,)))
def retract(request: Request, body: WritingBody, engine: AnEngine) -> Json:
    """Withdraw one import, or all that a source or a worker has sent, and refit without it."""
    query_fields(request)
    fields = json_fields(body, schemas.RetractionRequest)
    named = {name: optional_name(name, value) for name, value in fields.items()}
    return Json(engine.calibrating.retract(source_of(request), **named))
