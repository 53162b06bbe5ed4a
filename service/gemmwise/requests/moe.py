"""Requests about the MoE kernels of vLLM and SGLang, and the tables that tune them."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from gemmwise.formats.typed import parse_counts
from gemmwise.requests import fields
from gemmwise.requests.base import Field, R, Request, Route
from gemmwise.requests.ranking import MAX_CANDIDATES, Query
from gemmwise.types import moe
from gemmwise.types.arguments import DEFAULT_COUNT
from gemmwise.types.backends import ENGINES
from gemmwise.types.checks import shown, whole_number
from gemmwise.types.errors import InputError
from gemmwise.types.jobs import Job

MAX_SHORTLIST = 500

_route = functools.partial(Route, "POST", tag="moe")
_EXAMPLE = {
    "layer": {"experts": 128, "top_k": 8, "hidden": 2048, "intermediate": 768, "precision": "bf16"},
    "gpu": "h100",
    "engine": "vllm",
}
_ENTRY = dict(zip(moe.ENGINE_KEYS, (64, 64, 64, 1, 4, 3), strict=True))


def _read_batch_sizes(name: str, given: Any) -> tuple[int, ...]:
    sizes = parse_counts(name, given) if isinstance(given, str) else given
    sizes = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not 1 <= len(sizes) <= moe.MAX_BATCH_SIZES:
        raise InputError(name, f"has {len(sizes):,} batch sizes; give 1 to {moe.MAX_BATCH_SIZES}")
    return tuple(sorted({whole_number(name, each, high=moe.MAX_TOKENS) for each in sizes}))


def _read_table(name: str, given: Any) -> dict[int, Any]:
    """In the file's order, which settles a tie between two keys."""
    entries = dict(given) if isinstance(given, Mapping) else {}
    entries.pop("triton_version", None)
    if not 1 <= len(entries) <= moe.MAX_TABLE_ENTRIES:
        most = moe.MAX_TABLE_ENTRIES
        raise InputError(name, f"give an object that maps 1 to {most} batch sizes to configs")
    for key in entries:
        if not (re.fullmatch(r"\s*[0-9]{1,7}\s*", str(key)) and 0 < int(key) <= moe.MAX_TOKENS):
            raise InputError(name, f"has the key {shown(key)}; each must be a number of tokens")
    return {int(key): entry for key, entry in entries.items()}


def _read_histogram(_: str, given: Any) -> tuple[float, ...] | None:
    return moe.Routing(histogram=given).histogram


_Layer = Annotated[moe.LayerLike, Field(lambda _, value: moe.as_layer(value), shape="MoeLayer")]
_Engine = Annotated[str, fields.choice(ENGINES, "Whose kernel.")]
_BatchSizes = Annotated[
    Sequence[int],
    Field(_read_batch_sizes, "By default, the 18 of the engines' tuners.", shape="BatchSizes"),
]
_TABLE = Field(_read_table, "The JSON of a table's file.", shape="EngineTable", write=dict)


@dataclass
class MoeQuery(Request[R]):
    layer: _Layer
    gpu: fields.AGpu
    _: KW_ONLY
    engine: _Engine
    skew: Annotated[
        float,
        Field(
            lambda _, value: moe.Routing(value).skew,
            "The expert of rank r is chosen in proportion to r to the power of minus this.",
            {"minimum": 0, "maximum": moe.MAX_SKEW},
        ),
    ] = 0.0
    histogram: Annotated[
        Sequence[float] | None,
        Field(
            _read_histogram, "Instead of `skew`: each expert's load, in any unit.", shape="Loads"
        ),
    ] = None
    revision: Annotated[str | None, fields.text("Pins a calibration.")] = None
    triton_version: Annotated[
        str | None,
        fields.version("The engine's. It chooses among timings, and names SGLang's folder."),
    ] = None

    def routing(self) -> moe.Routing:
        return moe.Routing(self.skew, tuple(self.histogram) if self.histogram else None)

    def query(self) -> Query[Any]:
        return Query(
            backend=self.engine, revision=self.revision, triton_version=self.triton_version
        )


@dataclass(kw_only=True)
class MoeConfigsRequest(MoeQuery[moe.MoeRanking]):
    """A layer's best `count` configs at one batch size, or else all of `candidates`, ranked.

    Each time is that of both GEMMs under one config.
    """

    tokens: Annotated[int, fields.whole("In the batch.", high=moe.MAX_TOKENS)]
    count: Annotated[int, fields.whole("How many of the best configs to return.")] = DEFAULT_COUNT
    candidates: Annotated[
        Iterable[Mapping[str, Any]] | None,
        Field(doc="Your own configs.", shape="EngineConfigs", max_items=MAX_CANDIDATES),
    ] = None

    routes = (_route("/v1/moe/configs", "read", example=_EXAMPLE | {"tokens": 64, "count": 3}),)


@dataclass(kw_only=True)
class MoeTablesRequest(MoeQuery[moe.MoeTables]):
    """The files that tune a layer in an engine, and the gain over its default at each batch size.

    Where no config is clearly faster than the default, the table holds the default.
    """

    tokens: _BatchSizes = moe.BATCH_SIZES
    device_name: Annotated[
        str | None, fields.text("For the files' names, if CUDA's is not the listed one.", 100)
    ] = None

    routes = (_route("/v1/moe/tables", "read", example=_EXAMPLE),)


@dataclass(kw_only=True)
class ReviewMoeTableRequest(MoeQuery[moe.MoeReview]):
    """How far each entry of an existing table is from the best, and what to change."""

    table: Annotated[Mapping[Any, Any], _TABLE]
    down_table: Annotated[
        Mapping[Any, Any] | None, _TABLE.about("For SGLang: that of its `_down` file.")
    ] = None

    routes = (_route("/v1/moe/reviews", "read", example=_EXAMPLE | {"table": {"64": _ENTRY}}),)


@dataclass(kw_only=True)
class ValidateMoeRequest(MoeQuery[Job]):
    """Have workers time a layer's best configs and the default. Its tables then keep winners."""

    tokens: _BatchSizes = moe.BATCH_SIZES
    count: Annotated[int, fields.whole("Configs at each size.", high=MAX_SHORTLIST)] = moe.SHORTLIST

    wait_s = math.inf
    routes = (_route("/v1/moe/jobs", "write", errors=(429,), example=_EXAMPLE | {"tokens": [64]}),)
