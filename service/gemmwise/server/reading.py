"""Requests as the vocabulary's objects.

The vocabulary checks every value, so that HTTP, Python and the command line accept the same
input and refuse it in the same words. The pydantic schemas supply names, defaults and the docs.
"""

import asyncio
import functools
import json
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from gemmwise.engine import Engine, Question
from gemmwise.formats.typed import read_size
from gemmwise.server import limits
from gemmwise.server.errors import Refusal
from gemmwise.types.arguments import as_problem
from gemmwise.types.checks import MAX_SIZE, nearest, printable, shown, whole_number
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.options import Options, as_options
from gemmwise.types.problem import Problem

T = TypeVar("T")


async def _engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


AnEngine = Annotated[Engine, Depends(_engine)]


def body_of(max_bytes: int, content_type: str | None = None) -> Any:
    """A dependency on the body's bytes."""

    async def read(request: Request) -> bytes:
        body = bytearray()
        async for chunk in body_chunks(request, max_bytes, content_type):
            body += chunk
        return bytes(body)

    return Depends(read)


QuestionBody = Annotated[bytes, body_of(limits.MAX_QUESTION_BYTES)]
WritingBody = Annotated[bytes, body_of(limits.MAX_QUESTION_BYTES, "application/json")]
TimingsBody = Annotated[bytes, body_of(limits.MAX_COMMIT_BYTES, "application/json")]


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


def json_fields(body: bytes, schema: type[BaseModel]) -> dict[str, Any]:
    """An empty body will do where no field is required."""
    try:
        document = json.loads(body) if body or _outline(schema)[1] else {}
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError("body", f"is not valid JSON ({error}); send a UTF-8 JSON object") from None
    except RecursionError:
        raise InputError("body", "is nested too deeply; /docs shows what to send") from None
    except ValueError:
        raise InputError("body", "holds a number of thousands of digits; shorten it") from None
    return fields_of(document, schema, "body")


def query_fields(request: Request, schema: type[BaseModel] | None = None) -> dict[str, Any]:
    """The query's values, as text. Without a schema, there must be none."""
    texts: dict[str, str] = {}
    for name, text in request.query_params.multi_items():
        if schema is None:
            raise InputError("query", f"has {shown(name)}, but this route takes no parameters")
        if name == "groups" and name in texts:
            text = f"{texts[name]},{text}"
        elif texts.get(name, text) != text:
            raise InputError("query", f"has two values for {shown(name)}; give one")
        texts[name] = text
    given = {name: text or None for name, text in texts.items()}
    return fields_of(given, schema, "query") if schema else {}


def fields_of(document: object, schema: type[BaseModel], place: str) -> dict[str, Any]:
    """Exactly the schema's fields, with null read as "use the default". Values are unchecked."""
    if not isinstance(document, Mapping):
        raise InputError(place, f"got {shown(document)}; give an object of named fields")
    defaults, required = _outline(schema)
    for name in document:
        if name not in defaults:
            hint = "".join(f"; did you mean {near}?" for near in nearest(name.lower(), defaults, 1))
            raise InputError(place, f"has no field {shown(name)}{hint}")
    for name in required:
        if document.get(name) is None:
            raise InputError(name, f"is missing; the {place} needs it")
    return defaults | {name: value for name, value in document.items() if value is not None}


def read_problem(fields: dict[str, Any]) -> Problem:
    return within("problem", as_problem, fields["problem"])


def read_question(fields: dict[str, Any]) -> Question:
    return Question(
        gpu=fields["gpu"],
        backend=fields["backend"],
        method=fields["method"],
        cache=fields["cache"],
        revision=optional_name("revision", fields["revision"]),
        triton_version=optional_name("triton_version", as_text(fields["triton_version"])),
        options=read_options(fields),
    )


def read_options(fields: dict[str, Any]) -> Options:
    """Of a route that may take all of them, some or none."""
    return as_options(fields.get("properties"), fields.get("flags"), fields.get("constraints"))


def within(parent: str, read: Callable[[Any], T], value: object) -> T:
    """Read a nested object, locating its errors as `problem.m` or `timings[3].config`."""
    try:
        return read(value)
    except InputError as error:
        if error.field in (parent, "timing", "entry"):
            raise type(error)(parent, error.reason) from None
        raise error.within(parent) from None


def a_list(field: str, value: object, limit: int) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(field, f"got {shown(value)}; give a list")
    if len(value) > limit:
        raise TooLargeError(field, f"has {len(value):,} entries; send at most {limit:,} a request")
    return value


def as_text(value: object) -> object:
    """Versions are often sent as numbers."""
    return json.dumps(value) if isinstance(value, int | float) else value


def optional_name(field: str, value: object) -> str | None:
    return None if value is None else printable(field, value)


def a_number(field: str, value: object, low: int = 1, high: int = MAX_SIZE) -> int:
    """From a body, or from the text of a query or a path."""
    return whole_number(
        field, read_size(field, value) if isinstance(value, str) else value, low, high
    )


@functools.cache
def _outline(schema: type[BaseModel]) -> tuple[dict[str, Any], Collection[str]]:
    fields = schema.model_fields
    return (
        {name: None if field.is_required() else field.default for name, field in fields.items()},
        [name for name, field in fields.items() if field.is_required()],
    )
