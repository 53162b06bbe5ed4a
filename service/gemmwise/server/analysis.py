"""Routes that look beyond one GEMM: at its neighbours, and at a list or a model of them."""

import io
from typing import Annotated

from fastapi import APIRouter, Request

from gemmwise.formats import shapes as files
from gemmwise.formats._listing import UNNAMED, Listing
from gemmwise.formats.source import Source
from gemmwise.server.imports import facts_of
from gemmwise.server.openapi import operation
from gemmwise.server.reading import (
    AnEngine,
    QuestionBody,
    body_of,
    json_fields,
    query_fields,
    read_problem,
    read_question,
)
from gemmwise.server.responses import Json
from gemmwise.server.schemas import analysis as schemas
from gemmwise.types import shapes
from gemmwise.types.sweeps import Paddings, Sweep, as_grid

router = APIRouter(prefix="/v1", tags=["analyse"])

_SHAPES_BODY = {
    "required": True,
    "description": f"At most {shapes.MAX_BYTES // 2**20} MiB, {shapes.MAX_ROWS:,} rows and "
    f"{shapes.MAX_ENTRIES:,} distinct ones. A trace or a log may have "
    f"{shapes.MAX_SENT_BYTES // 2**20} MiB, and unpack to "
    f"{shapes.MAX_SENT_TRACE_BYTES // 2**30} GiB.",
    "content": {
        "application/octet-stream": {
            "schema": {"type": "string", "format": "binary"},
            "example": "layer,m,n,k,repeat\nqkv,16,6144,4096,32\n",
        }
    },
}


@router.post("/sweeps", **operation(Sweep, body=schemas.SweepRequest))
def sweep(request: Request, body: QuestionBody, engine: AnEngine) -> Json:
    """The best config and its time at each point of a line or a grid of sizes."""
    query_fields(request)
    fields = json_fields(body, schemas.SweepRequest)
    return Json(
        engine.asking.sweep(as_grid(fields["problem"], fields["axes"]), read_question(fields))
    )


@router.post("/paddings", **operation(Paddings, body=schemas.PaddingsRequest))
def find_paddings(request: Request, body: QuestionBody, engine: AnEngine) -> Json:
    """Up to four slightly larger shapes that would take clearly less time."""
    query_fields(request)
    fields = json_fields(body, schemas.PaddingsRequest)
    return Json(engine.asking.paddings(read_problem(fields), read_question(fields)))


@router.post(
    "/shapes", **operation(shapes.ShapeList, query=schemas.ShapesQuery, requestBody=_SHAPES_BODY)
)
def list_shapes(request: Request, body: Annotated[bytes, body_of(shapes.MAX_SENT_BYTES)]) -> Json:
    """The GEMMs in a typed shape, a table, a log, a TunableOp file, a `torch.profiler` trace or
    a Hugging Face `config.json`."""
    facts = facts_of(query_fields(request, schemas.ShapesQuery))
    source = Source(io.BytesIO(body), UNNAMED, shapes.MAX_SENT_TRACE_BYTES)
    return Json(files.list_shapes(source, Listing(UNNAMED, facts)))
