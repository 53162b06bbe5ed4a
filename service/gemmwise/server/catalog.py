"""Routes that list GPUs and backends, and define custom ones."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request

from gemmwise.hardware.gpus import Gpu
from gemmwise.server.openapi import operation
from gemmwise.server.reading import (
    AnEngine,
    WritingBody,
    as_text,
    json_fields,
    query_fields,
    read_options,
)
from gemmwise.server.responses import Json
from gemmwise.server.schemas import catalog as schemas
from gemmwise.types.reports import BackendInfo

router = APIRouter(prefix="/v1", tags=["define"])


@dataclass(frozen=True)
class GpuList:
    gpus: tuple[Gpu, ...]


@dataclass(frozen=True)
class BackendList:
    backends: tuple[BackendInfo, ...]


def _name(example: str) -> Any:
    return Path(description="Letter case does not matter.", examples=[example])


@router.get("/gpus", **operation(GpuList))
def get_gpus(request: Request, engine: AnEngine) -> Json:
    """Every known GPU with its figures: the built-in ones, then the custom ones."""
    query_fields(request)
    return Json(GpuList(engine.catalog.gpus.all()))


@router.get("/gpus/{name}", **operation(Gpu))
def get_gpu(request: Request, name: Annotated[str, _name("h100")], engine: AnEngine) -> Json:
    """The GPU that a name, a device name or a short form means."""
    query_fields(request)
    return Json(engine.catalog.gpus.find(name))


@router.put("/gpus/{name}", **operation(Gpu, body=schemas.GpuRequest, errors=(409,), also=201))
def put_gpu(
    request: Request,
    name: Annotated[str, _name("H100_HALF")],
    body: WritingBody,
    engine: AnEngine,
) -> Json:
    """Register a GPU by its figures, or correct those of one that has no timings."""
    query_fields(request)
    gpu, is_new = engine.catalog.gpus.define(name, **json_fields(body, schemas.GpuRequest))
    return Json(gpu, 201 if is_new else 200)


@router.delete("/gpus/{name}", **operation(Gpu, errors=(409,)))
def delete_gpu(
    request: Request, name: Annotated[str, _name("H100_HALF")], engine: AnEngine
) -> Json:
    """Delete a custom GPU that has no timings. The answer is the GPU as it was."""
    query_fields(request)
    return Json(engine.catalog.gpus.delete(name))


@router.get("/backends", **operation(BackendList))
def get_backends(request: Request, engine: AnEngine) -> Json:
    """The built-in backends, then the custom ones."""
    query_fields(request)
    return Json(BackendList(engine.catalog.backends.all()))


@router.get("/backends/{name}", **operation(BackendInfo))
def get_backend(request: Request, name: Annotated[str, _name("triton")], engine: AnEngine) -> Json:
    """One backend's definition."""
    query_fields(request)
    return Json(engine.catalog.backends.describe(name))


@router.put(
    "/backends/{name}",
    **operation(BackendInfo, body=schemas.BackendRequest, errors=(409,), also=201),
)
def put_backend(
    request: Request,
    name: Annotated[str, _name("my_kernel")],
    body: WritingBody,
    engine: AnEngine,
) -> Json:
    """Define a backend that starts from its base's rules and model, and learns only from its own
    timings. The body replaces any earlier definition."""
    query_fields(request)
    fields = json_fields(body, schemas.BackendRequest)
    backend, is_new = engine.catalog.backends.put(
        name,
        fields["base"],
        as_text(fields["kernel_version"]),
        fields["description"],
        read_options(fields),
    )
    return Json(backend, 201 if is_new else 200)


@router.delete("/backends/{name}", **operation(BackendInfo, errors=(409,)))
def delete_backend(
    request: Request, name: Annotated[str, _name("my_kernel")], engine: AnEngine
) -> Json:
    """Delete a custom backend that has no timings. The answer is the backend as it was."""
    query_fields(request)
    return Json(engine.catalog.backends.delete(name))
