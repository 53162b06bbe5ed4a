"""The route that takes a file of timings or of shapes."""

from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from gemmwise.engine import Engine
from gemmwise.formats.recognition import timings_format
from gemmwise.formats.shapes import report_shapes
from gemmwise.formats.source import Facts, Source
from gemmwise.formats.triton_knobs import parse_names
from gemmwise.formats.typed import parse_counts, read_flag
from gemmwise.server import limits
from gemmwise.server.access import source_of
from gemmwise.server.openapi import operation
from gemmwise.server.reading import AnEngine, a_number, query_fields
from gemmwise.server.responses import Json
from gemmwise.server.schemas import learning as schemas
from gemmwise.types.reports import ImportReport

router = APIRouter(prefix="/v1", tags=["learn"])

_FILE_TYPE = "application/octet-stream"
_EXAMPLE = (
    "m,n,k,precision,layout,kernel,tile_m,tile_n,tile_k,stages,warps,runtime_us\n"
    "4096,4096,4096,bf16,TN,tma,128,256,64,3,8,190\n"
)
_PARSERS: dict[str, Callable[[Any], object]] = {
    "tokens": lambda text: parse_counts("tokens", text),
    "tensor_parallel": lambda text: a_number("tensor_parallel", text),
    "bias": lambda text: read_flag("bias", text),
    "names": lambda text: parse_names("names", text),
    "columns": lambda text: parse_names("columns", text),
}
_FILE_BODY = {
    "required": True,
    "description": f"At most {limits.MAX_IMPORT_BYTES // limits.MIB:,} MiB, as sent and unpacked.",
    "content": {
        _FILE_TYPE: {"schema": {"type": "string", "format": "binary"}, "example": _EXAMPLE},
    },
}


@router.post(
    "/imports",
    **operation(ImportReport, query=schemas.ImportQuery, errors=(409,), requestBody=_FILE_BODY),
)
async def import_file(request: Request, engine: AnEngine) -> Json:
    """Commit a file's timings, or list its shapes. Bad rows are skipped, and none is stored twice.

    The format is recognised from the content. The query supplies only what the file lacks.
    """
    facts = facts_of(query_fields(request, schemas.ImportQuery))
    async with request.app.state.spool.body(request, _FILE_TYPE) as file:
        sender = source_of(request)
        return Json(await run_in_threadpool(_take, file, facts, sender, engine))


def facts_of(query: Mapping[str, Any]) -> Facts:
    """What a route's query says of its file."""
    given = {name: text for name, text in query.items() if text is not None}
    parsed: dict[str, Any] = {name: _PARSERS.get(name, str)(text) for name, text in given.items()}
    return Facts(**parsed)


def _take(file: BinaryIO, facts: Facts, sender: str, engine: Engine) -> ImportReport:
    source = Source(file, "body", limits.MAX_IMPORT_BYTES)
    if form := timings_format(source, facts):
        return engine.intake.import_file(source, form, facts, sender)
    return report_shapes(source, facts)
