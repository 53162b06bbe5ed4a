"""Routes for workers."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response

from gemmwise.server import limits
from gemmwise.server.access import source_of
from gemmwise.server.batches import Receipt, read_batch, read_conditions
from gemmwise.server.openapi import operation
from gemmwise.server.reading import (
    AnEngine,
    TimingsBody,
    WritingBody,
    a_list,
    fields_of,
    json_fields,
    query_fields,
    read_problem,
    within,
)
from gemmwise.server.responses import Json
from gemmwise.server.schemas import fleet as schemas
from gemmwise.types.checks import flag, printable
from gemmwise.types.errors import ConflictError
from gemmwise.types.jobs import Lease, SkippedProblem
from gemmwise.types.timing import MAX_FAILURE_LENGTH, check_text

router = APIRouter(prefix="/v1/leases", tags=["work"])


@dataclass(frozen=True)
class LeaseTerm:
    expires_in_s: float


async def _token(request: Request, lease: Annotated[str, Path()]) -> str:
    query_fields(request)
    if not re.fullmatch("[0-9a-f]{32}", lease):
        raise ConflictError("lease", "was never issued; take it from POST /v1/leases")
    return lease


Token = Annotated[str, Depends(_token)]

_CLAIM = operation(Lease, body=schemas.LeaseRequest, errors=(409, 429))
_CLAIM["responses"][204] = {"description": "No work for that GPU and backend"}


@router.post("", **_CLAIM)
def claim_lease(request: Request, body: WritingBody, engine: AnEngine) -> Response:
    """Take the most urgent batch of entries. An unlisted GPU is registered from `environment`."""
    query_fields(request)
    fields = json_fields(body, schemas.LeaseRequest)
    worker = printable("worker", fields.pop("worker"), limits.MAX_WORKER_NAME)
    lease = engine.dispatching.claim(worker, read_conditions(fields), source_of(request))
    return Json(lease) if lease else Response(status_code=204)


@router.post("/{lease}/heartbeat", **operation(LeaseTerm, errors=(409,)))
def renew_lease(lease: Token, engine: AnEngine) -> Json:
    """Keep a lease, or take back an expired one that nobody else has claimed."""
    engine.dispatching.heartbeat(lease)
    return Json(LeaseTerm(engine.dispatching.lease_s))


@router.post("/{lease}/result", **operation(Receipt, body=schemas.ResultRequest, errors=(409,)))
def commit_result(
    request: Request,
    lease: Token,
    body: TimingsBody,
    engine: AnEngine,
) -> Json:
    """Store the timings and end the lease, both or neither. An identical replay stores nothing."""
    held = engine.store.leases.find(lease)
    fields = json_fields(body, schemas.ResultRequest)
    rows = a_list("skipped", fields.pop("skipped"), limits.MAX_SKIPPED)
    skipped = [within(f"skipped[{index}]", _skipped, row) for index, row in enumerate(rows)]
    batch = read_batch(fields | held.target._asdict())
    engine.dispatching.finish(lease, held, batch, skipped, source_of(request))
    return Json(Receipt(len(batch.timings)))


@router.post("/{lease}/release", **operation(LeaseTerm, body=schemas.ReleaseRequest, errors=(409,)))
def release_lease(lease: Token, body: WritingBody, engine: AnEngine) -> Json:
    """Hand the entries back, for any worker to take at once."""
    fields = json_fields(body, schemas.ReleaseRequest)
    if fields["reason"] is not None:
        check_text("reason", fields["reason"], MAX_FAILURE_LENGTH)
    engine.store.leases.release(lease, fields["reason"], flag("crashed", fields["crashed"]))
    return Json(LeaseTerm(0))


def _skipped(row: Any) -> SkippedProblem:
    fields = fields_of(row, schemas.SkippedEntries, "entry")
    check_text("reason", fields["reason"], MAX_FAILURE_LENGTH)
    return SkippedProblem(read_problem(fields), fields["reason"])
