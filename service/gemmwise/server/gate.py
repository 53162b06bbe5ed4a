"""What every request passes before it is routed, and before any of its body is read."""

from dataclasses import dataclass

from starlette.types import ASGIApp, Receive, Scope, Send

from gemmwise.server import errors
from gemmwise.server.access import Access
from gemmwise.server.capacity import Capacity
from gemmwise.server.rules import rule_for, rules_at
from gemmwise.types.errors import UnavailableError

RULE = "gemmwise.rule"
"""Where a request's rule is left, for the metrics and the log."""


@dataclass
class Gate:
    app: ASGIApp
    access: Access
    capacity: Capacity

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        if request["type"] == "lifespan":
            await self.app(request, receive, send)
        elif request["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            try:
                await self._admit(request, receive, send)
            except errors.Refusal as refusal:
                await errors.refused(refusal)(request, receive, send)
            except UnavailableError as error:
                await errors.unavailable(error)(request, receive, send)

    async def _admit(self, request: Scope, receive: Receive, send: Send) -> None:
        method, path = request["method"], request["path"]
        rule = request[RULE] = rule_for(method, path)
        if rule is None:
            raise errors.no_such_route(method, path, [each.method for each in rules_at(path)])
        headers = dict(request["headers"])
        # First, so that strangers can take none of the capacity.
        await self.access.check(request, headers, rule)
        if rule.is_capped:
            await self.capacity.run(self.app, request, headers, receive, send, rule.is_spooled)
        else:
            await self.app(request, receive, send)
