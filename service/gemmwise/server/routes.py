"""The `/v1` routes: each reads a request, has the engine run it, and sends the answer."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route

from gemmwise.backends.constrained.budget import search_budget
from gemmwise.engine.stored import StoreEngine
from gemmwise.requests import base
from gemmwise.requests.calibrations import CalibrationsRequest
from gemmwise.requests.files import FileRequest, ImportFileRequest
from gemmwise.requests.jobs import JobRequest
from gemmwise.requests.ranking import RankRequest
from gemmwise.requests.timings import BatchRequest, CommitRequest
from gemmwise.server import limits
from gemmwise.server.access import caller_of
from gemmwise.server.bodies import body_chunks
from gemmwise.server.errors import Json, Refusal
from gemmwise.server.pacing import AbandonedError, Pacer
from gemmwise.server.reading import Reader, readers
from gemmwise.server.siblings import Changes
from gemmwise.types.checks import printable
from gemmwise.types.jobs import Job

_READ_AT_ONCE_BYTES = 4096
"""A hop to a thread costs a good part of a usual answer, so a small body takes none."""
_POLL_S = 0.2
_CLIENT_GONE = 499
"""As nginx has it. Only the metrics and the log see it."""


def routes() -> list[Route]:
    """Plain ones, since FastAPI's reading would only repeat ours. They are tried in order."""
    return [
        Route(reader.route.path, _Endpoint(reader).answer, methods=[reader.route.method])
        for reader in sorted(readers(), key=lambda each: each.kind is not RankRequest)
    ]


@dataclass(frozen=True)
class _Endpoint:
    reader: Reader

    async def answer(self, http: Request) -> Response:
        changes: Changes | None = http.app.state.changes
        try:
            if changes:
                await changes.catch_up()
            return await self._answer(http)
        except AbandonedError:
            return Response(status_code=_CLIENT_GONE)
        except asyncio.CancelledError:
            raise Refusal(503, "the server is stopping; try again", {"Retry-After": "5"}) from None
        finally:
            if changes and self._may_change_answers():
                changes.announce()

    def _may_change_answers(self) -> bool:
        """A list of calibrations is how a client learns that a refit is being served."""
        is_write = self.reader.route.scope in ("write", "admin")
        return is_write or self.reader.kind is CalibrationsRequest

    async def _answer(self, http: Request) -> Response:
        engine: StoreEngine = http.app.state.engine
        pacer: Pacer = http.app.state.pacer
        if self.reader.kind is ImportFileRequest:
            self._read(http, b"")  # A bad query is refused before a large file is sent.
        async with self._body(http) as body:
            if isinstance(body, bytes) and len(body) <= _READ_AT_ONCE_BYTES:
                request = self._read(http, body)
            else:
                request = await run_in_threadpool(self._read, http, body)
            if isinstance(request, RankRequest) and (quick := await engine.rank_if_quick(request)):
                pacer.note_short_request()
                return Json(quick)
            if isinstance(request, JobRequest):
                return Json(await _wait_for_job(http, engine, request))
            work = functools.partial(self._run, engine, request)
            if self.reader.route.scope == "read":
                answer = await pacer.run(work, http.is_disconnected, bool(request.size_field))
            else:
                answer = await run_in_threadpool(work)  # What writes is never cut short.
                pacer.note_short_request()
        if isinstance(answer, Future):
            # Others may share it, so a client that gives up must not cancel it.
            return Json(await asyncio.shield(asyncio.wrap_future(answer)))
        return answer

    @contextlib.asynccontextmanager
    async def _body(self, http: Request) -> AsyncIterator[bytes | BinaryIO]:
        kind = self.reader.kind
        max_bytes, content_type = limits.MAX_QUESTION_BYTES, "application/json"
        if issubclass(kind, BatchRequest):
            max_bytes = limits.MAX_COMMIT_BYTES
        elif issubclass(kind, FileRequest):
            max_bytes, content_type = kind.max_bytes, kind.content_type
        elif not self.reader.body.model_fields:
            yield b""
            return
        if kind is ImportFileRequest:
            async with http.app.state.spool.file(http, max_bytes, content_type) as file:
                yield file
        else:
            insisted = None if self.reader.route.scope == "read" else content_type
            yield b"".join([chunk async for chunk in body_chunks(http, max_bytes, insisted)])

    def _read(self, http: Request, body: bytes | BinaryIO) -> base.Request[Any]:
        request = self.reader.read(http.path_params, http.query_params.multi_items(), body)
        request.caller = caller_of(http)
        if isinstance(request, CommitRequest):
            request.idempotency_key = key = http.headers.get("idempotency-key")
            if key is not None:
                printable("Idempotency-Key", key, limits.MAX_IDEMPOTENCY_KEY)
        return request

    def _run(self, engine: StoreEngine, request: base.Request[Any]) -> Response | Future[Any]:
        route, field = self.reader.route, request.size_field
        with search_budget(field) if field else contextlib.nullcontext():
            answer = engine.run(request)
        if isinstance(answer, Future):
            return answer
        if isinstance(answer, base.Created):
            return Json(answer.answer, 201)
        if answer is None:
            return Response(status_code=204)
        is_queued = type(answer) is route.also.get(202)
        return Json({route.key: answer} if route.key else answer, 202 if is_queued else 200)


async def _wait_for_job(http: Request, engine: StoreEngine, request: JobRequest) -> Job:
    deadline = time.monotonic() + request.wait
    while True:
        # Another server may end it, so only the database can tell.
        job = await run_in_threadpool(engine.job, request)
        left_s = deadline - time.monotonic()
        if job.ended_at or left_s <= 0 or await http.is_disconnected():
            return job
        await asyncio.sleep(min(_POLL_S, left_s))
