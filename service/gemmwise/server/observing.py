"""Gives each request an id, counts and times it, and logs it."""

import logging
import re
import secrets
import time
from dataclasses import dataclass

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gemmwise.server.access import caller_of
from gemmwise.server.gate import RULE
from gemmwise.server.metrics import Metrics

_ID_HEADER = b"x-request-id"
_GIVEN_ID = re.compile(rb"[A-Za-z0-9_.-]{1,64}")
_log = logging.getLogger("gemmwise.access")


@dataclass
class Observer:
    """Knows a request only by its route's template, since a path may hold a lease."""

    app: ASGIApp
    metrics: Metrics
    access_log: bool

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        if request["type"] != "http":
            await self.app(request, receive, send)
            return
        started, request_id = time.perf_counter(), _id_of(request)
        status, failure = 500, None

        async def send_noted(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_ID_HEADER, request_id)]
            await send(message)

        try:
            await self.app(request, receive, send_noted)
        except Exception as error:
            failure = error  # It has been answered with 500.
        duration_s = time.perf_counter() - started
        rule = request.get(RULE)
        method, route = (rule.method, rule.route) if rule else ("other", "other")
        self.metrics.count(method, route, status, duration_s)
        if failure or self.access_log:
            fields = {
                "request_id": request_id.decode(),
                "method": request["method"],
                "route": route,
                "status": status,
                "duration_s": round(duration_s, 6),
                "source": caller_of(Request(request)).name,
            }
            level = logging.ERROR if failure else logging.INFO
            _log.log(level, "request", extra=fields, exc_info=failure)


def _id_of(request: Scope) -> bytes:
    """A proxy's id is kept, so that its log and ours can be joined."""
    for name, value in request["headers"]:
        if name == _ID_HEADER and _GIVEN_ID.fullmatch(value):
            return bytes(value)
    return secrets.token_hex(8).encode()
