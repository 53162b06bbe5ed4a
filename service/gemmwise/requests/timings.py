"""Requests that commit, list and withdraw timings."""

import functools
import marshal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, TypeVar

from gemmwise.requests import fields
from gemmwise.requests.base import Field, R, Request, Route
from gemmwise.requests.fields import EXAMPLE_CONFIG, EXAMPLE_PROBLEM, as_text, within
from gemmwise.types.arguments import as_problem
from gemmwise.types.checks import MAX_ID, arguments_for
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.reports import Receipt, Retraction, TimingPage
from gemmwise.types.serialization import to_json
from gemmwise.types.timing import DISTURBANCES, Conditions, Timing, TimingBatch

T = TypeVar("T")

MAX_TIMINGS = 100_000
ALL_BACKENDS = "*"
MAX_PAGE = 10_000
_USUAL_FIELDS = {"problem", "config", "runtime_s"}
_MARSHAL_VERSION = 2  # Later ones spell equal values differently, by their reference counts.
_MAX_REMEMBERED_BYTES = 512


def _read_timings(_: str, rows: Iterable[Any]) -> tuple[Timing, ...]:
    problem, config = _once_each("problem", as_problem), _once_each("config", Config.from_dict)

    def timing(row: Any) -> Timing:
        if isinstance(row, Timing):
            return row
        # Nearly every row has just these fields, and so needs no closer look.
        if not (type(row) is dict and row.keys() == _USUAL_FIELDS and row["problem"] is not None):
            is_vendor = isinstance(row, dict) and row.get("config", False) is None
            arguments_for(Timing, row | {"config": "vendor"} if is_vendor else row)
        failure = row.get("failure")
        return Timing(
            problem(row["problem"]),
            None if row["config"] is None else config(row["config"]),
            row.get("runtime_s"),
            failure.get("reason", failure) if isinstance(failure, dict) else failure,
        )

    return tuple(within(f"timings[{index}]", timing, row) for index, row in enumerate(rows))


def _once_each(field: str, read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Batches repeat few problems and configs many times, and checking one is what costs."""
    seen: dict[bytes, T] = {}

    def cached(value: Any) -> T:
        try:
            # Quicker than repr, and likewise tells 1 from true, which equality does not.
            spelling = marshal.dumps(value, _MARSHAL_VERSION)
        except ValueError:
            return within(field, read, value)
        if (found := seen.get(spelling)) is None:
            recall = _remembered if len(spelling) <= _MAX_REMEMBERED_BYTES else _read_spelling
            found = seen[spelling] = recall(field, read, spelling)
        return found

    return cached


def _read_spelling(field: str, read: Callable[[Any], Any], spelling: bytes) -> Any:
    return within(field, read, marshal.loads(spelling))


_remembered = functools.lru_cache(maxsize=32_768)(_read_spelling)


def write_timings(timings: Iterable[Timing]) -> list[dict[str, Any]]:
    return [{"config": None} | to_json(timing) for timing in timings]


def _read_environment(_: str, given: Any) -> Any:
    if not isinstance(given, Mapping):
        raise InputError("environment", "give an object of names and their texts")
    return {name: as_text(value) for name, value in given.items() if value not in (None, "")}


Environment = Annotated[
    Mapping[str, str],
    Field(_read_environment, "Texts such as the device's name and versions.", shape="Texts"),
]
KERNEL_VERSION = fields.version("The backend's current one by default.")


@dataclass(kw_only=True)
class BatchRequest(Request[R]):
    timings: Annotated[
        Sequence[Timing],
        Field(_read_timings, shape="Timings", max_items=MAX_TIMINGS, write=write_timings),
    ]
    method: fields.Method = "profiler"
    cache: fields.Cache = "cold"
    environment: Environment | None = None
    disturbance: Annotated[
        str | None, fields.choice(DISTURBANCES, "Marks timings that are kept, but not used.")
    ] = None

    def batch(self, gpu: Any, backend: str, kernel_version: str | None) -> TimingBatch:
        scale, environment = (self.method, self.cache), self.environment or {}
        conditions = Conditions(gpu, backend, *scale, kernel_version, environment, self.disturbance)
        return TimingBatch(conditions, tuple(self.timings))


@dataclass(kw_only=True)
class CommitRequest(BatchRequest[Receipt]):
    """Store all of a batch durably, or none of it. Answers reflect it at once.

    One bad timing refuses the batch. So does a time under half of what the GPU's peak rates
    allow, or over 300 times the config's estimate. The body may have 32 MiB.
    """

    gpu: fields.AGpu
    backend: fields.Backend = "triton"
    kernel_version: Annotated[str | None, KERNEL_VERSION] = None
    idempotency_key: str | None = None
    """Sent as a header."""

    routes = (
        Route(
            "POST",
            "/v1/timings",
            "write",
            "learn",
            name="commit_timings",
            errors=(409,),
            example={
                "gpu": "h100",
                "timings": [
                    {"problem": EXAMPLE_PROBLEM, "config": EXAMPLE_CONFIG, "runtime_s": 0.0002}
                ],
                "environment": {"triton": "3.6.0"},
            },
        ),
    )


_Size = Annotated[int | None, fields.whole()]
_Source = Annotated[
    str | None, fields.text("Who committed them: `token:NAME`, `address:IP` or `file:NAME`.")
]
_Worker = Annotated[str | None, fields.text("A worker's name.")]
_ImportId = Annotated[str | None, fields.text("From an import's report, or a listed timing.")]


@dataclass
class TimingsRequest(Request[TimingPage]):
    """A page of what was committed to this store, disturbed and retracted timings included."""

    gpu: fields.AGpu | None = None
    _: KW_ONLY
    backend: Annotated[str, fields.BACKEND.about(f"`{ALL_BACKENDS}` lists those of all.")] = (
        "triton"
    )
    limit: Annotated[int, fields.whole(f"At most {MAX_PAGE:,} come.", 0, MAX_ID)] = 1000
    offset: fields.Offset = 0
    order: Annotated[str, fields.choice(("oldest", "newest"), "Which come first.")] = "oldest"
    kernel_version: Annotated[str | None, fields.version("Of the backend's kernels.")] = None
    method: fields.Method | None = None
    cache: fields.Cache | None = None
    source: _Source = None
    worker: _Worker = None
    import_id: _ImportId = None
    job: Annotated[int | None, fields.whole("The results that a job waited for.", 1, MAX_ID)] = None
    failed: Annotated[bool | None, fields.flag("Only failures, or only runtimes.")] = None
    m: _Size = None
    n: _Size = None
    k: _Size = None
    batch: _Size = None
    precision: fields.Precision | None = None
    layout: fields.Layout | None = None

    routes = (Route("GET", "/v1/timings", "read", "learn", name="list_timings"),)


@dataclass(kw_only=True)
class RetractRequest(Request[Retraction]):
    """Withdraw one import, or all that a source or a worker has sent, and refit without it.

    With several fields, only the timings that match them all are withdrawn. They stay listed, and
    pinned revisions still see them. If the served calibration saw any, the shipped one takes its
    place until a refit is promoted.
    """

    source: _Source = None
    worker: _Worker = None
    import_id: _ImportId = None

    routes = (
        Route(
            "POST",
            "/v1/retractions",
            "admin",
            "learn",
            errors=(404,),
            example={"worker": "node7-gpu0"},
        ),
    )
