"""The cap on what one process has in flight."""

import asyncio
from collections.abc import Mapping

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gemmwise.server import limits
from gemmwise.server.errors import Refusal


class Capacity:
    """Used only on the event loop, so its counts need no lock."""

    def __init__(self) -> None:
        self.requests = 0
        self.body_bytes = 0
        self._bytes_at_work = 0
        self._line = asyncio.Lock()
        self._work_ended = asyncio.Event()

    async def run(
        self,
        app: ASGIApp,
        request: Scope,
        headers: Mapping[bytes, bytes],
        receive: Receive,
        send: Send,
        is_spooled: bool = False,
    ) -> None:
        """Serve a request if there is room for it, and for as long as there is for its body."""
        if self.requests >= limits.MAX_REQUESTS_IN_FLIGHT:
            raise _full(f"has {limits.MAX_REQUESTS_IN_FLIGHT:,} requests in flight")
        held = received = at_work = 0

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
            nonlocal received, at_work
            # Not before a route asks for the body: one that is too large must get 413, not 429.
            hold(int(headers.get(b"content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            hold(received)
            if held and message["type"] == "http.request" and not message.get("more_body"):
                await self._start_work(held)
                at_work = held
            return message

        self.requests += 1
        try:
            await app(request, receive if is_spooled else receive_counted, send)
        finally:
            self.requests -= 1
            self.body_bytes -= held
            if at_work:
                self._bytes_at_work -= at_work
                self._work_ended.set()

    async def _start_work(self, size: int) -> None:
        """In order of arrival. A body that is over the limit by itself goes alone."""
        async with self._line:
            while (
                self._bytes_at_work and self._bytes_at_work + size > limits.MAX_BODY_BYTES_AT_WORK
            ):
                self._work_ended.clear()
                await self._work_ended.wait()
            self._bytes_at_work += size


def _full(state: str) -> Refusal:
    return Refusal(429, f"the server {state}; try again in a second", {"Retry-After": "1"})
