"""Requests to a server, with its problem documents raised as the errors that they stand for."""

import math
import os
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, cast
from urllib.parse import quote

import httpx

from gemmwise.client.proxies import proxy_for
from gemmwise.formats.shapes import open_content
from gemmwise.requests.base import R, Request, in_query
from gemmwise.requests.files import FileRequest
from gemmwise.requests.timings import CommitRequest
from gemmwise.types.checks import shown
from gemmwise.types.errors import (
    AccessError,
    ConflictError,
    GemmwiseError,
    InputError,
    NotFoundError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
)
from gemmwise.types.serialization import from_json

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
        self.name = self._route = _without_password(base_url)
        self._url, self._headers, self._timeout = base_url, _authorization(token), timeout
        self._http: httpx.Client | None = None
        self._opening = threading.Lock()

    def close(self) -> None:
        if self._http:
            self._http.close()

    def _opened(self) -> httpx.Client:
        """At the first request, since choosing the route can take a name lookup."""
        with self._opening:
            if self._http is None:
                # Given a transport, httpx reads no proxy from the environment.
                self._http = httpx.Client(
                    base_url=self._url, headers=self._headers, transport=self._transport()
                )
            return self._http

    def _transport(self) -> httpx.HTTPTransport:
        if not (setting := proxy_for(self._url)):
            if self._url.scheme == "http":
                # Reading the certificates takes longer than most requests. This trusts none.
                return httpx.HTTPTransport(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
            return httpx.HTTPTransport()
        try:
            proxy = httpx.Proxy(setting)
            self._route = f"{self.name} through the proxy {_without_password(proxy.url)}"
            return httpx.HTTPTransport(proxy=proxy)
        except ImportError:
            fault = "is a SOCKS proxy; install socksio"
        except (ValueError, httpx.InvalidURL):
            fault = "is no http, https or socks5 URL; correct it"
        raise UnavailableError(
            f"cannot reach {self.name}, since the proxy in {self._url.scheme}_proxy or all_proxy "
            f"{fault}, or add {self._url.host} to no_proxy"
        )

    def send(self, request: Request[R]) -> R:
        route = request.route()
        is_query = in_query(type(request), route)
        for name, value in request.values().items():
            # As on the server, an empty value in a query stands for the default.
            if isinstance(value, str | list) and not value and is_query(name):
                setattr(request, name, None)
        fields = request.checked().to_wire()
        path = re.sub(
            r"{(\w+)}", lambda name: _segment(name[1], fields.pop(name[1], None)), route.path
        )
        body = {name: value for name, value in fields.items() if name not in route.omits}
        query = [*filter(is_query, body)]
        options: dict[str, Any] = {"params": {name: body.pop(name) for name in query}}
        if isinstance(request, CommitRequest) and request.idempotency_key is not None:
            options["headers"] = _key_header(request.idempotency_key)
        with ExitStack() as stack:
            if isinstance(request, FileRequest):
                options |= _upload(request, stack)
            answer = self.exchange(route.method, path, request.wait_s, json=body or None, **options)
        found = answer[route.key] if route.key else answer or None
        return cast(R, from_json(request.answer, found))

    def exchange(
        self, method: str, path: str, allow_s: float = 0, **options: Any
    ) -> dict[str, Any]:
        """The answer, which is empty for a 204. It may take `allow_s` beyond the timeout."""
        seconds = None if self._timeout is None or allow_s == math.inf else self._timeout + allow_s
        timeout = httpx.Timeout(seconds, connect=self._timeout)
        try:
            response = self._opened().request(method, path, timeout=timeout, **options)
        except Exception as error:
            # httpx does not wrap the errors of a SOCKS handshake.
            if not isinstance(error, httpx.HTTPError) and "socksio" not in type(error).__module__:
                raise
            raise UnavailableError(
                f"no answer from {self._route} ({error}); check the URL, or run `gemmwise serve`"
            ) from error
        status = response.status_code
        if redirected := response.next_request:
            # Following it would turn a POST into a GET, and could carry timings anywhere.
            raise UnavailableError(
                f"{self._route} answered {status}, redirecting to "
                f"{_without_password(redirected.url)}; if the server is there, give its URL"
            )
        try:
            answer = {} if status == httpx.codes.NO_CONTENT else response.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise UnavailableError(
                f"{self._route} answered {status}, but not as a Gemmwise server does"
            )
        if response.is_success:
            return answer
        if status in _INPUT_ERRORS and answer.keys() >= {"field", "reason"}:
            raise _INPUT_ERRORS[status](answer["field"], answer["reason"])
        kind = _OTHER_ERRORS.get(status, UnavailableError)
        raise kind(f"{self.name} answered {status}: {answer.get('detail')}")


def _segment(field: str, value: object) -> str:
    text = str(value)
    # These would lead to another route.
    if "/" in text or not text.strip(".") or not text.isprintable():
        raise InputError(field, f"got {shown(value)}; give letters, digits, '_', '-' and '.'")
    return quote(text, safe="")


def _key_header(key: str) -> dict[str, str]:
    if isinstance(key, str) and key.isascii() and key.isprintable() and key == key.strip():
        return {"Idempotency-Key": key}
    raise InputError(
        "idempotency_key", f"got {shown(key)}; give printable ASCII text with no space at its ends"
    )


def _upload(request: FileRequest[Any], stack: ExitStack) -> dict[str, Any]:
    """Sends a file without holding it. Of a log that still grows, only what is there now."""
    stream = stack.enter_context(open_content(request.file()))
    if (size := stream.seek(0, os.SEEK_END)) > request.max_bytes:
        reason = f"is over the {request.max_bytes >> 20:,} MiB that a server takes; gzip it"
        raise TooLargeError(request.file_field, reason)
    stream.seek(0)
    headers = {"Content-Type": request.content_type, "Content-Length": str(size)}
    return {"content": _chunks(stream, size), "headers": headers}


def _without_password(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b""))


def _chunks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    while chunk := stream.read(min(size, _CHUNK_BYTES)):
        size -= len(chunk)
        yield chunk


def _authorization(token: str | None) -> dict[str, str]:
    # A token that was read from a file often ends in a line break.
    token = (os.environ.get("GEMMWISE_TOKEN", "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("token", "has characters that no token has; copy it again")
    return {"Authorization": f"Bearer {token}"} if token else {}
