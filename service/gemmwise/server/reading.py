"""Turns an HTTP request into one of `gemmwise.requests`, through pydantic models of its fields.

Each field is validated by its own reader, so HTTP, Python and the command line accept the same
input and refuse it in the same words.
"""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, BinaryIO

import pydantic
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError

from gemmwise.formats.typed import problem_fields
from gemmwise.requests.base import Declared, Request, Route, in_query
from gemmwise.requests.fields import within
from gemmwise.requests.files import FileRequest
from gemmwise.requests.registry import REQUESTS
from gemmwise.server import schemas
from gemmwise.types.checks import defaults_of, nearest, shown
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.problem import Problem

_NESTED = ("problem", "config")
"""Their errors are located inside them, as in `problem.m`."""
_MOST_NAMES = 100
"""An object with more has an unknown one among its first."""


class Reader:
    """Of one route."""

    def __init__(self, kind: type[Request[Any]], route: Route) -> None:
        self.kind, self.route = kind, route
        self.name = route.name or kind.operation
        is_query = in_query(kind, route)
        names = [name for name in kind.fields() if name not in route.omits]
        names.sort(key=lambda name: name != "gpu")  # It comes first on every route.
        path = [name for name in names if f"{{{name}}}" in route.path]
        query = [name for name in names if is_query(name)]
        self.spells_problem = "problem" in query
        """A query has the problem's fields among its own."""
        self.path = self._model("Path", path)
        self.query = self._model("Query", (name for name in query if name != "problem"))
        self.body = self._model("Request", (name for name in names if name not in path + query))
        self.needs_body = any(field.is_required() for field in self.body.model_fields.values())

    def read(
        self, path: Mapping[str, str], query: Iterable[tuple[str, str]], body: bytes | BinaryIO
    ) -> Request[Any]:
        texts = _texts(query)
        spelled = tuple(defaults_of(Problem)) if self.spells_problem else ()
        of_problem = {name: texts.pop(name) or "" for name in spelled if name in texts}
        values = _validated(self.query, texts, "query", spelled)
        if path:
            values |= _validated(self.path, path, "path")
        if self.spells_problem:
            values["problem"] = Problem.from_dict(problem_fields(of_problem))
        if isinstance(body, bytes) and self.body.model_fields:
            document = _parsed(body) if body or self.needs_body else {}
            values |= _validated(self.body, document, "body")
        return self.kind(*([body] if issubclass(self.kind, FileRequest) else []), **values)

    def _model(self, suffix: str, names: Iterable[str]) -> type[BaseModel]:
        declared = self.kind.fields()
        fields: dict[str, Any] = {
            name: _field(name, declared[name], name in self.route.requires) for name in names
        }
        examples: Any = {"examples": [self.route.example]} if suffix == "Request" else None
        return pydantic.create_model(
            self.name.title().replace("_", "") + suffix,
            __config__=ConfigDict(extra="forbid", json_schema_extra=examples),
            **fields,
        )


@functools.cache
def readers() -> list[Reader]:
    return [Reader(kind, route) for kind in REQUESTS for route in kind.routes]


def _field(name: str, declared: Declared, is_required: bool) -> tuple[Any, Any]:
    field, kind, default = declared

    def read(value: Any) -> Any:
        if field.max_items is not None:
            _check_list(name, value, field.max_items)
        if name in _NESTED:
            return within(name, lambda given: field.read(name, given), value)
        return field.read(name, value)

    if field.shape:
        kind = getattr(schemas, field.shape)
    else:
        # Whatever is no number or flag is sent as text.
        kinds = kind.__args__ if isinstance(kind, UnionType) else (kind,)
        kind = kinds[0] if kinds[0] in (int, float, bool) else str
    keywords: dict[str, Any] = {**field.schema} | (
        {"maxItems": field.max_items} if field.max_items else {}
    )
    examples = keywords.pop("examples", None)
    described: Any = Annotated[kind, pydantic.Field(json_schema_extra=keywords or None)]
    is_required |= default is dataclasses.MISSING
    if default is None and not is_required:
        described |= None
    return (
        Annotated[Any, PlainValidator(read, json_schema_input_type=described)],
        pydantic.Field(... if is_required else default, description=field.doc, examples=examples),
    )


def _check_list(name: str, value: object, limit: int) -> None:
    if not isinstance(value, list):
        raise InputError(name, f"got {shown(value)}; give a list")
    if len(value) > limit:
        raise TooLargeError(name, f"has {len(value):,} entries; send at most {limit:,} a request")


def _validated(
    model: type[BaseModel], document: object, place: str, others: Sequence[str] = ()
) -> dict[str, Any]:
    """Null stands for a field's default. `others` are names that were taken out."""
    if not isinstance(document, Mapping):
        raise InputError(place, f"got {shown(document)}; give an object of named fields")
    known = model.__pydantic_fields__
    given = itertools.islice(document.items(), _MOST_NAMES)
    kept = {name: value for name, value in given if value is not None or name not in known}
    try:
        return vars(model.model_validate(kept))
    except ValidationError as failure:
        errors = failure.errors(include_url=False, include_input=False)
    for name in (name for name in kept if name not in known):
        near = nearest(name.lower(), [*known, *others], 1)
        hint = f"did you mean {near[0]}?" if near else "this route takes none"
        raise InputError(place, f"has no field {shown(name)}; {hint}")
    first = min(errors, key=lambda error: error["type"] != "missing")
    if first["type"] == "missing":
        raise InputError(str(first["loc"][0]), f"is missing; the {place} needs it")
    raise first["ctx"]["error"]


def _texts(query: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    texts: dict[str, str] = {}
    for name, text in query:
        if name == "groups" and name in texts:
            text = f"{texts[name]},{text}"
        elif texts.get(name, text) != text:
            raise InputError("query", f"has two values for {shown(name)}; give one")
        texts[name] = text
    return {name: text or None for name, text in texts.items()}


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError("body", f"is not valid JSON ({error}); send a UTF-8 JSON object") from None
    except RecursionError:
        raise InputError("body", "is nested too deeply; /docs shows what to send") from None
    except ValueError:
        raise InputError("body", "holds a number of thousands of digits; shorten it") from None
