"""Routes for probes and for Prometheus."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from gemmwise.server.errors import documented_errors

router = APIRouter(tags=["operate"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """Answers once requests can be served."""
    return {"status": "ok"}


@router.get("/readyz", responses=documented_errors(503))
async def check_readiness(request: Request) -> dict[str, str]:
    """Answers 503 while the database cannot be read, or is found full, read-only or damaged."""
    await request.app.state.access.catch_up()
    await asyncio.to_thread(request.app.state.engine.store.database.check)
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request) -> PlainTextResponse:
    """Metrics in Prometheus's text format."""
    text = await request.app.state.metrics.render()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
