"""Routes that refit the model and list its revisions."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Request

from gemmwise.api import limits, schemas
from gemmwise.api.openapi import answer_schema, operation
from gemmwise.api.reading import AnAdvisor, body_of, json_fields, query_fields
from gemmwise.api.responses import Json
from gemmwise.backends import find_backend
from gemmwise.formats.typed import read_flag
from gemmwise.gpus import find_gpu
from gemmwise.records import CalibrationHistory, RefitReport

router = APIRouter(prefix="/v1", tags=["learn"])


@dataclass(frozen=True)
class QueuedRefit:
    """`GET /v1/calibrations` shows how it ends."""

    gpu: str
    backend: str


_REFIT = operation(RefitReport, query=schemas.RefitQuery, body=schemas.RefitRequest)
_REFIT["responses"][202] = {"description": "Queued", "model": answer_schema(QueuedRefit)}


@router.post("/calibrations", **_REFIT)
async def calibrate(
    request: Request,
    body: Annotated[bytes, body_of(limits.MAX_QUESTION_BYTES, "application/json")],
    advisor: AnAdvisor,
) -> Json:
    """Refit to the stored timings. The fit is served only if it is no worse on held-out shapes."""
    wait = read_flag("wait", str(query_fields(request, schemas.RefitQuery)["wait"]))
    fields = json_fields(body, schemas.RefitRequest)
    queued = QueuedRefit(find_gpu(fields["gpu"]).name, find_backend(fields["backend"]).name)
    refit = advisor.calibrate(queued.gpu, queued.backend)
    if not wait:
        return Json(queued, 202)
    # Others may share this refit, so a client that gives up must not cancel it.
    return Json(await asyncio.shield(asyncio.wrap_future(refit)))


@router.get("/calibrations", **operation(CalibrationHistory, query=schemas.CalibrationsQuery))
def list_calibrations(request: Request, advisor: AnAdvisor) -> Json:
    """The revisions that a request can pin, and how the latest refits ended."""
    return Json(advisor.calibrations(**query_fields(request, schemas.CalibrationsQuery)))
