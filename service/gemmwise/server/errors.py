"""Answers as JSON, and every failure as an RFC 9457 problem document."""

import logging
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from gemmwise.store.faults import DatabaseFaultError
from gemmwise.types.checks import shown
from gemmwise.types.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
)
from gemmwise.types.serialization import to_text

MEDIA_TYPE = "application/problem+json"
_log = logging.getLogger(__name__)


class Json(JSONResponse):
    """Takes our dataclasses as they are. ASCII, so that any text can be echoed."""

    def render(self, content: Any) -> bytes:
        return to_text(content).encode()


class Refusal(Exception):
    """A request that is turned away for how it came, rather than for what it asks."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


class ProblemDocument(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Content"])
    status: int = Field(examples=[422])
    detail: str = Field(
        description="The field, the cause and the fix.",
        examples=["m: got 0; give a whole number from 1 to 2147483647"],
    )
    field: str | None = Field(None, description="Where the bad input is.", examples=["m"])
    reason: str | None = Field(None, description="`detail` without the field.")


def documented_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {status: {"description": _title(status), "content": content} for status in statuses}


def install_handlers(app: FastAPI) -> None:
    def install(kind: type[Exception], answer: Callable[[Any], Json]) -> None:
        @app.exception_handler(kind)
        async def handle(_: Request, error: Exception) -> Json:
            return answer(error)

    install(InputError, _bad_input)
    install(UnavailableError, unavailable)
    install(OverloadedError, _overloaded)
    install(Refusal, refused)
    install(Exception, _bug)
    app.exception_handler(HTTPException)(_unrouted)


def no_such_route(method: str, path: str, allowed: Sequence[str] = ()) -> Refusal:
    """`allowed` has the methods that the path does take."""
    detail = f"there is no {method} {shown(path)}; /docs lists the routes"
    return Refusal(405, detail, {"Allow": ", ".join(allowed)}) if allowed else Refusal(404, detail)


def refused(refusal: Refusal) -> Json:
    return _document(refusal.status, str(refusal), refusal.headers)


def unavailable(error: UnavailableError) -> Json:
    _log.error("%s", error)
    # The message names the database, which is no business of a client's.
    if isinstance(error, DatabaseFaultError):
        cause, fix = error.fault.cause, error.fault.fix
        return _document(503, f"the database cannot be used: {cause}; its operator must {fix}")
    detail = "the database is busy or failing; try again" if error.__cause__ else str(error)
    return _document(503, detail, {"Retry-After": "5"})


def _bad_input(error: InputError) -> Json:
    status = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413}.get(type(error), 422)
    return _document(status, str(error), field=error.field, reason=error.reason)


def _overloaded(error: OverloadedError) -> Json:
    return _document(429, str(error), {"Retry-After": "30"})


async def _unrouted(request: Request, error: HTTPException) -> Json:
    detail = str(no_such_route(request.method, request.scope["path"]))
    return _document(error.status_code, detail, dict(error.headers or {}))


def _bug(_: Exception) -> Json:
    return _document(500, "this is a bug in Gemmwise; the server's log has the traceback")


def _title(status: int) -> str:
    # Python renamed these two in 3.13, after RFC 9110.
    return {413: "Content Too Large", 422: "Unprocessable Content"}.get(
        status, HTTPStatus(status).phrase
    )


def _document(
    status: int, detail: str, headers: dict[str, str] | None = None, **extensions: str
) -> Json:
    fields = {"type": "about:blank", "title": _title(status), "status": status, "detail": detail}
    return Json(fields | extensions, status, headers, MEDIA_TYPE)
