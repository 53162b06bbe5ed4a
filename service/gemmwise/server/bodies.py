"""Receives bodies. Large files wait on disk, and are read a few at a time."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO, cast

from fastapi import Request
from starlette.requests import ClientDisconnect

from gemmwise.server import limits
from gemmwise.server.errors import Refusal
from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError, TooLargeError


async def body_chunks(
    request: Request, max_bytes: int, content_type: str | None
) -> AsyncIterator[bytes]:
    """Routes that write insist on their `content_type`, which a web page cannot send to another
    origin unasked."""
    too_large = TooLargeError("body", f"is over {max_bytes // limits.MIB} MiB; send it in parts")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > max_bytes:
        raise too_large
    given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if content_type and given.startswith(("text/plain", "multipart/", "application/x-www-")):
        raise InputError("Content-Type", f"got {shown(given)}; send {content_type}")
    chunks, size = request.stream(), 0
    while True:
        try:
            # Or a sender that had vanished would hold its share of the server for good.
            async with asyncio.timeout(limits.MAX_BODY_SILENCE_S):
                chunk = await anext(chunks, None)
        except TimeoutError:
            detail = f"body: nothing came for {limits.MAX_BODY_SILENCE_S} s; send it again"
            raise Refusal(408, detail, {"Connection": "close"}) from None
        except ClientDisconnect:
            raise InputError("body", "was cut short; send it again") from None
        if chunk is None:
            return
        if (size := size + len(chunk)) > max_bytes:
            raise too_large
        yield chunk


class Spool:
    """Used only on the event loop, so its count needs no lock."""

    def __init__(self) -> None:
        self._bytes = 0
        self._turns = asyncio.Semaphore(limits.MAX_IMPORTS_AT_WORK)

    @asynccontextmanager
    async def file(
        self, request: Request, max_bytes: int, content_type: str
    ) -> AsyncIterator[BinaryIO]:
        """The whole body, once it is this request's turn."""
        size = 0
        try:
            with tempfile.SpooledTemporaryFile(limits.SMALL_BODY_BYTES) as file:
                async for chunk in body_chunks(request, max_bytes, content_type):
                    size, self._bytes = size + len(chunk), self._bytes + len(chunk)
                    if self._bytes > limits.MAX_SPOOLED_BYTES:
                        detail = "the server has no room for another file; try again later"
                        raise Refusal(429, detail, {"Retry-After": "30"})
                    try:
                        await asyncio.to_thread(file.write, chunk)
                    except OSError as error:
                        detail = f"the server cannot keep the file ({error.strerror}); gzip it"
                        raise Refusal(503, detail, {"Retry-After": "30"}) from None
                async with self._turns:
                    yield cast(BinaryIO, file)
        finally:
            self._bytes -= size
