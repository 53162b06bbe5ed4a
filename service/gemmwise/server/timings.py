"""Routes that commit and list timings."""

from collections.abc import Mapping

from fastapi import APIRouter, Request

from gemmwise.engine.catalog import Catalog
from gemmwise.formats.typed import read_flag
from gemmwise.server import limits
from gemmwise.server.access import source_of
from gemmwise.server.batches import Receipt, read_batch
from gemmwise.server.openapi import operation
from gemmwise.server.reading import AnEngine, TimingsBody, a_number, json_fields, query_fields
from gemmwise.server.responses import Json
from gemmwise.server.schemas import learning as schemas
from gemmwise.types.checks import MAX_SIZE, one_of, printable
from gemmwise.types.jobs import MAX_ID
from gemmwise.types.layout import parse_layout
from gemmwise.types.precision import parse_precision
from gemmwise.types.reports import TimingPage
from gemmwise.types.timing import CACHE_STATES, METHODS

router = APIRouter(prefix="/v1", tags=["learn"])

_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes a retry safe: a replay stores nothing, and another batch gets 409.",
    "schema": {"type": "string", "maxLength": limits.MAX_IDEMPOTENCY_KEY},
}


@router.post(
    "/timings",
    **operation(Receipt, body=schemas.CommitRequest, errors=(409,), parameters=[_KEY_HEADER]),
)
def commit_timings(
    request: Request,
    body: TimingsBody,
    engine: AnEngine,
) -> Json:
    """Store all of a batch durably, or none of it. Answers reflect it at once."""
    query_fields(request)
    key = request.headers.get("idempotency-key")
    if key is not None:
        printable("Idempotency-Key", key, limits.MAX_IDEMPOTENCY_KEY)
    batch = read_batch(json_fields(body, schemas.CommitRequest))
    import_id, remarks = engine.intake.commit(batch, source_of(request), key)
    if remarks.suspect:
        return Json(Receipt(len(batch.timings), True, remarks.notes, import_id))
    return Json(Receipt(len(batch.timings), notes=remarks.notes or None))


@router.get("/timings", **operation(TimingPage, query=schemas.TimingsQuery))
def list_timings(request: Request, engine: AnEngine) -> Json:
    """What was committed to this store, disturbed and retracted timings included."""
    fields = query_fields(request, schemas.TimingsQuery)
    limit, offset = (a_number(name, fields.pop(name), 0, MAX_ID) for name in ("limit", "offset"))
    newest_first = one_of("order", fields.pop("order"), schemas.ORDERS) == "newest"
    filters = read_filters(fields, engine.catalog)
    limit = min(limit, limits.MAX_PAGE)
    return Json(engine.store.timings.page(filters, limit, offset, newest_first))


def read_filters(fields: Mapping[str, object], catalog: Catalog) -> dict[str, str | int]:
    return {
        name: _filter(name, str(text), catalog) for name, text in fields.items() if text is not None
    }


def _filter(name: str, text: str, catalog: Catalog) -> str | int:
    match name:
        case "gpu":
            return catalog.gpus.find(text).name
        case "backend":
            return catalog.backends.find(text).name
        case "method" | "cache":
            return one_of(name, text, METHODS if name == "method" else CACHE_STATES)
        case "precision":
            return str(parse_precision(text))
        case "layout":
            return str(parse_layout(text))
        case "kernel_version" | "source" | "worker" | "import_id":
            return printable(name, text)
        case "failed":
            return read_flag(name, text)
    return a_number(name, text, high=MAX_ID if name == "job" else MAX_SIZE)
