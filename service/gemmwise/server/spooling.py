"""Files that are too large to hold in memory wait on disk, and are read a few at a time."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO, cast

from fastapi import Request

from gemmwise.server import limits
from gemmwise.server.errors import Refusal
from gemmwise.server.reading import body_chunks


class Spool:
    """Used only on the event loop, so its count needs no lock."""

    def __init__(self) -> None:
        self._bytes = 0
        self._turns = asyncio.Semaphore(limits.MAX_IMPORTS_AT_WORK)

    @asynccontextmanager
    async def body(self, request: Request, content_type: str) -> AsyncIterator[BinaryIO]:
        """The whole body, once it is this request's turn."""
        size = 0
        try:
            with tempfile.SpooledTemporaryFile(limits.SMALL_BODY_BYTES) as file:
                async for chunk in body_chunks(request, limits.MAX_IMPORT_BYTES, content_type):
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
