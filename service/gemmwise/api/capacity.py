"""The cap on what one process has in flight."""

from collections.abc import Mapping

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gemmwise.api import limits
from gemmwise.api.errors import Refusal


class Capacity:
    """Used only on the event loop, so it needs no lock."""

    def __init__(self) -> None:
        self.requests = 0
        self.body_bytes = 0

    async def run(
        self,
        app: ASGIApp,
        request: Scope,
        headers: Mapping[bytes, bytes],
        receive: Receive,
        send: Send,
    ) -> None:
        """Serve a request if there is room for it, and for as long as there is for its body."""
        if self.requests >= limits.MAX_REQUESTS_IN_FLIGHT:
            raise _full(f"has {limits.MAX_REQUESTS_IN_FLIGHT:,} requests in flight")
        held = received = 0

        def hold(size: int) -> None:
            nonlocal held
            # Small bodies always pass, so that uploads cannot shut out questions and workers.
            if size > max(held, limits.SMALL_BODY_BYTES):
                if self.body_bytes - held + size > limits.MAX_BODY_BYTES_IN_FLIGHT:
                    mib = limits.MAX_BODY_BYTES_IN_FLIGHT // limits.MIB
                    raise _full(f"has no room for this body among the {mib} MiB that it holds")
                self.body_bytes += size - held
                held = size

        async def receive_counted() -> Message:
            nonlocal received
            # Not before a route asks for the body: one that is too large must get 413, not 429.
            hold(int(headers.get(b"content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            hold(received)
            return message

        self.requests += 1
        try:
            await app(request, receive_counted, send)
        finally:
            self.requests -= 1
            self.body_bytes -= held


def _full(state: str) -> Refusal:
    return Refusal(429, f"the server {state}; try again in a second", {"Retry-After": "1"})
