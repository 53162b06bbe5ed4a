"""The application: routes, error handlers and the watch on the database."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

import gemmwise
from gemmwise.advisor import Advisor
from gemmwise.api import asking, calibrations, catalog, errors, jobs, leases, openapi, timings
from gemmwise.errors import UnavailableError

REFRESH_INTERVAL_S = 1.0
_log = logging.getLogger(__name__)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] |= openapi.request_components()
        return document


def create_app(advisor: Advisor, refit_after_s: float | None = None) -> FastAPI:
    """Serve an advisor, which the caller opens and closes.

    With `refit_after_s`, new timings start a refit once they have paused for that long.
    """
    app = _Api(
        title="Gemmwise",
        summary="Ranked GEMM kernel configs from a performance model, instead of autotuning.",
        description="Times are seconds and sizes are elements. Errors follow RFC 9457.",
        version=gemmwise.__version__,
        lifespan=_watching,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redoc_url=None,
    )
    app.state.advisor = advisor
    app.state.refit_after_s = refit_after_s
    errors.install_handlers(app)
    app.get("/healthz", tags=["operate"])(check_health)
    # Shadows the documented route with the same function, which needs none of FastAPI's parsing.
    app.add_route("/v1/configs", asking.get_configs, ["GET"], include_in_schema=False)
    for routes in (asking, timings, calibrations, catalog, jobs, leases):
        app.include_router(routes.router)
    app.get("/", include_in_schema=False)(show_docs)
    return app


async def check_health() -> dict[str, str]:
    """Answers once requests can be served."""
    return {"status": "ok"}


async def show_docs() -> RedirectResponse:
    return RedirectResponse("docs")


@asynccontextmanager
async def _watching(app: FastAPI) -> AsyncIterator[None]:
    """Take up other processes' changes and new timings, without making any request look."""
    advisor: Advisor = app.state.advisor

    async def watch() -> None:
        while True:
            await asyncio.sleep(REFRESH_INTERVAL_S)
            try:
                await asyncio.to_thread(advisor.tend, app.state.refit_after_s)
            except UnavailableError as error:
                _log.warning("%s", error)
            except Exception:
                _log.exception("the watch on the database goes on after an error")

    task = asyncio.create_task(watch())
    try:
        yield
    finally:
        task.cancel()
