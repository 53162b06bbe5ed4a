"""Requests to a server, with its problem documents raised as the errors that they stand for."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import httpx

from gemmwise._fields import shown
from gemmwise._wire import to_json
from gemmwise.errors import (
    AccessError,
    ConflictError,
    GemmwiseError,
    InputError,
    NotFoundError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
)
from gemmwise.timing import Timing

DEFAULT_URL = "http://127.0.0.1:8000"
_CHUNK_BYTES = 2**18
_INPUT_ERRORS = {404: NotFoundError, 409: ConflictError, 413: TooLargeError, 422: InputError}
_OTHER_ERRORS: dict[int, type[GemmwiseError]] = {
    401: AccessError,
    403: AccessError,
    429: OverloadedError,
}


class Connection:
    def __init__(self, url: str | None, token: str | None, timeout: float | None) -> None:
        url = url or os.environ.get("GEMMWISE_URL") or DEFAULT_URL
        try:
            base_url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            base_url = httpx.URL()
        if base_url.scheme not in ("http", "https") or not base_url.host:
            raise InputError("url", f"got {shown(url)}; give a URL such as {DEFAULT_URL}")
        self.name = str(base_url.copy_with(userinfo=b""))
        self._timeout = timeout
        self._http = httpx.Client(base_url=base_url, headers=_authorization(token))

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, allow_s: float = 0, **options: Any) -> dict[str, Any]:
        """The answer, which is empty for a 204. It may take `allow_s` beyond the timeout."""
        seconds = None if self._timeout is None or allow_s == math.inf else self._timeout + allow_s
        timeout = httpx.Timeout(seconds, connect=self._timeout)
        try:
            response = self._http.request(method, path, timeout=timeout, **options)
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"no answer from {self.name} ({error}); check the URL, or run `gemmwise serve`"
            ) from error
        status = response.status_code
        try:
            answer = {} if status == httpx.codes.NO_CONTENT else response.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise UnavailableError(
                f"{self.name} answered {status}, but not as a Gemmwise server does"
            )
        if response.is_success:
            return answer
        if status in _INPUT_ERRORS and answer.keys() >= {"field", "reason"}:
            raise _INPUT_ERRORS[status](answer["field"], answer["reason"])
        kind = _OTHER_ERRORS.get(status, UnavailableError)
        raise kind(f"{self.name} answered {status}: {answer.get('detail')}")

    def upload(self, path: str, file: Path, query: dict[str, Any]) -> dict[str, Any]:
        """Post a file without holding it, and wait as long as the answer takes."""
        headers = {"Content-Type": "application/octet-stream"}
        with file.open("rb") as stream:
            # A pipe has no size. Of a log that still grows, only what is there now is sent.
            if size := file.stat().st_size if file.is_file() else 0:
                headers["Content-Length"] = str(size)
            content = _chunks(stream, size or sys.maxsize)
            return self.send("POST", path, math.inf, params=query, headers=headers, content=content)


def _chunks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    while chunk := stream.read(min(size, _CHUNK_BYTES)):
        size -= len(chunk)
        yield chunk


def timings_body(timings: Iterable[Timing]) -> dict[str, Any]:
    return {"timings": [{"config": None} | to_json(timing) for timing in timings]}


def _authorization(token: str | None) -> dict[str, str]:
    # A token that was read from a file often ends in a line break.
    token = (os.environ.get("GEMMWISE_TOKEN", "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("token", "has characters that no token has; copy it again")
    return {"Authorization": f"Bearer {token}"} if token else {}
