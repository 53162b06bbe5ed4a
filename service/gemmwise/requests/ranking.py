"""The request for one ranking, and what the other questions share with it."""

import functools
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Self

from gemmwise.requests import fields
from gemmwise.requests.base import Field, R, Request, Route
from gemmwise.requests.fields import EXAMPLE_CONFIG, EXAMPLE_PROBLEM
from gemmwise.types.arguments import (
    DEFAULT_COUNT,
    ConfigLike,
)
from gemmwise.types.checks import MAX_SIZE
from gemmwise.types.options import NO_OPTIONS, Callbacks, Options, as_options
from gemmwise.types.rankings import Ranking

MAX_CANDIDATES = 10_000

ask = functools.partial(Route, scope="read", tag="ask")
COUNT = fields.whole("How many of the best configs to return.")
EXAMPLE = {"problem": EXAMPLE_PROBLEM, "gpu": "h100"}
_OPTIONS = ("properties", "flags", "constraints")


@dataclass(kw_only=True)
class Query(Request[R]):
    backend: fields.Backend = "triton"
    method: fields.Method = "profiler"
    cache: fields.Cache = "cold"
    revision: Annotated[
        str | None,
        fields.text(
            "Pins a calibration, and the timings which its fit saw, so that later commits and "
            "refits do not change the answer. A shipped revision lasts until an upgrade."
        ),
    ] = None
    triton_version: Annotated[
        str | None,
        fields.version(
            "Your Triton version. Timings under the nearest minor release count, and wrong "
            "results under other ones are ignored. By default, the newest that has timings."
        ),
    ] = None

    def options(self) -> Options:
        return NO_OPTIONS


@dataclass(kw_only=True)
class KernelQuery(Query[R]):
    properties: fields.Properties = None
    constraints: fields.Constraints = None
    callbacks: Callbacks | None = None

    def options(self) -> Options:
        return as_options(self.properties, None, self.constraints, self.callbacks)


@dataclass(kw_only=True)
class SearchQuery(KernelQuery[R]):
    flags: fields.Flags = None

    def options(self) -> Options:
        return as_options(self.properties, self.flags, self.constraints, self.callbacks)


@dataclass
class RankRequest(SearchQuery[Ranking]):
    """The backend's best `count` configs (None for all), or else all of `candidates`, ranked."""

    problem: fields.AProblem
    gpu: fields.AGpu
    _: KW_ONLY
    count: Annotated[int | None, COUNT] = DEFAULT_COUNT
    candidates: Annotated[
        Iterable[ConfigLike] | None,
        Field(doc="Your own configs.", shape="Configs", max_items=MAX_CANDIDATES),
    ] = None

    routes = (
        ask(
            "GET",
            "/v1/configs",
            name="get_configs",
            doc="The best configs for a GEMM, fastest first, with cuBLAS's expected time.\n\n"
            "Up to a `count` of 96, a shorter answer is the start of a longer one. A larger "
            "`count` may search wider, and find a slightly better first config.",
            omits=("candidates", *_OPTIONS),
        ),
        ask(
            "POST",
            "/v1/configs",
            name="post_configs",
            doc="The same as `GET /v1/configs`, with the question as JSON, and with options.",
            omits=("candidates",),
            example=EXAMPLE | {"count": 3},
        ),
        ask(
            "POST",
            "/v1/rank",
            doc="Rank your own candidates. Those that cannot run are `rejected`, with the reason.",
            omits=("count",),
            requires=("candidates",),
            example=EXAMPLE | {"candidates": [EXAMPLE_CONFIG, EXAMPLE_CONFIG | {"stages": 50}]},
        ),
    )

    def checked(self) -> Self:
        if self.count is None or self.candidates is not None:
            self.count = MAX_SIZE
        return super().checked()

    def route(self) -> Route:
        return self.routes[1 if self.candidates is None else 2]
