"""What every request is made of: fields that check themselves, and routes."""

import dataclasses
import functools
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from gemmwise.types.serialization import to_json

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Field:
    """Annotates a field that is sent over HTTP."""

    read: Callable[[str, Any], Any] = lambda name, value: value
    """Checks a value, or the text of one. By default the engine does."""
    doc: str | None = None
    schema: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Keywords of JSON Schema, for the reference."""
    shape: str | None = None
    """The name in `server.schemas` that describes an object or a list."""
    max_items: int | None = None
    """Of a list that is sent to a server."""
    write: Callable[[Any], Any] = to_json

    def about(self, doc: str) -> Self:
        return dataclasses.replace(self, doc=doc)


class Route(NamedTuple):
    method: str
    path: str
    scope: str
    """What a token needs."""
    tag: str
    name: str | None = None
    """OpenAPI's operationId, where it is not the operation's own name."""
    doc: str | None = None
    """By default, the request's."""
    example: Mapping[str, Any] | None = None
    omits: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    """Beyond the fields that have no default."""
    query: tuple[str, ...] = ()
    """The fields that go in the query although there is a body."""
    key: str | None = None
    """The name under which an answer that is a list is sent."""
    errors: tuple[int, ...] = ()
    also: Mapping[int, type | None] = {}
    """The statuses of success other than 200, with their answers."""


class Declared(NamedTuple):
    field: Field
    type: Any
    default: Any


class Caller(NamedTuple):
    name: str | None = None
    """None in this process."""
    scopes: tuple[str, ...] = ("admin",)

    @property
    def is_admin(self) -> bool:
        return "admin" in self.scopes


class Request(Generic[R]):
    """A dataclass whose answer is an R."""

    routes: ClassVar[tuple[Route, ...]]
    operation: ClassVar[str]
    answer: ClassVar[Any]
    size_field: ClassVar[str | None] = None
    """The field to blame if a question about many problems takes a server too long."""
    caller = Caller()
    wait_s = 0.0
    """How much longer than usual the answer may take."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "routes" in vars(cls):
            words = re.findall("[A-Z][a-z]*", cls.__name__.removesuffix("Request"))
            cls.operation = "_".join(words).lower()
            cls.answer = typing.get_args(vars(cls)["__orig_bases__"][0])[0]

    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, Declared]:
        """Those that are sent over HTTP."""
        declared = {}
        for each in dataclasses.fields(cls):  # type: ignore[arg-type]
            for hint in (each.type, *typing.get_args(each.type)):
                if typing.get_origin(hint) is typing.Annotated:
                    plain, *_, field = typing.get_args(hint)
                    declared[each.name] = Declared(field, plain, each.default)
        return declared

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    def checked(self) -> Self:
        """For a request that was made in Python. None stands for a field's default."""
        values = vars(self)
        for name, (field, _, default) in self.fields().items():
            if (value := values[name]) is not default:
                is_omitted = value is None and default is not dataclasses.MISSING
                values[name] = default if is_omitted else field.read(name, value)
        return self

    def route(self) -> Route:
        return self.routes[0]

    def to_wire(self) -> dict[str, Any]:
        """The fields as JSON."""
        return {
            name: field.write(value)
            for name, (field, _, _) in self.fields().items()
            if (value := getattr(self, name)) is not None
        }


class Created(NamedTuple, Generic[R]):
    """The answer to a request that defined something new."""

    answer: R


def in_query(kind: type[Request[Any]], route: Route) -> Callable[[str], bool]:
    """Says whether a field goes in the query."""
    has_no_json = route.method in ("GET", "DELETE") or hasattr(kind, "content_type")
    return lambda name: f"{{{name}}}" not in route.path and (has_no_json or name in route.query)
