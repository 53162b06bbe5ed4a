"""Routes that say how far the model can be trusted."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from gemmwise.server.openapi import operation
from gemmwise.server.reading import AnEngine, query_fields
from gemmwise.server.responses import Json
from gemmwise.server.schemas.analysis import AccuracyQuery
from gemmwise.types.accuracy import Accuracy, AccuracyList

router = APIRouter(prefix="/v1", tags=["analyse"])


@router.get("/accuracy", **operation(AccuracyList, query=AccuracyQuery))
def list_accuracy(request: Request, engine: AnEngine) -> Json:
    """For every GPU, how well the served revision does on shapes that it was not fitted to."""
    return Json(engine.calibrating.audit.list_accuracy(**query_fields(request, AccuracyQuery)))


@router.get("/accuracy/{gpu}", **operation(Accuracy, query=AccuracyQuery))
def get_accuracy(
    request: Request, gpu: Annotated[str, Path(examples=["h100"])], engine: AnEngine
) -> Json:
    """One GPU's figures, with at most 4,000 predicted and measured times that lie behind them."""
    return Json(engine.calibrating.audit.accuracy(gpu, **query_fields(request, AccuracyQuery)))
