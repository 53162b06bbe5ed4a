"""Requests that queue, follow and cancel jobs, and show the fleet."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from gemmwise.requests import fields
from gemmwise.requests.base import Field, Request, Route
from gemmwise.requests.queries import Problems
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT
from gemmwise.types.checks import MAX_ID, shown, whole_number
from gemmwise.types.errors import InputError, NotFoundError
from gemmwise.types.jobs import FleetStatus, Job, JobPage
from gemmwise.types.timing import MEASURED_METHODS

MAX_JOBS_PAGE = 1000
MAX_WAIT_S = 60

_route = functools.partial(Route, tag="jobs")


def _read_id(name: str, given: object) -> int:
    if not (isinstance(given, str) and given):
        return whole_number(name, given, high=MAX_ID)
    if given.isascii() and given.isdecimal() and len(given) < len(str(MAX_ID)):
        return int(given)
    raise NotFoundError(name, f"there is no job {shown(given)}; GET /v1/jobs lists them")


def _read_wait(name: str, given: Any) -> float:
    """Takes `true` as well, as a refit's `wait` does."""
    try:
        seconds = float({"true": math.inf, "false": 0}.get(str(given).lower(), given))
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(name, f"got {shown(given)}; give seconds, 0 or more")
    return min(seconds, MAX_WAIT_S)


_Id = Annotated[int, Field(_read_id, schema={"examples": ["1"]}, shape="Text")]


@dataclass
class SubmitJobRequest(Request[Job]):
    """Queue configs for workers to time. Entries that are already queued are timed only once.

    The same request from the same source gets the same job while that is unfinished, so a retry
    is safe. A job has at most 100,000 entries.
    """

    kind: Annotated[
        str, fields.choice(("validate", "discover"), "Each problem's best, or a discovery set.")
    ]
    gpu: fields.AGpu
    backend: fields.Backend = "triton"
    problems: Problems | None = None
    count: Annotated[
        int | None,
        fields.whole(
            f"Configs for each problem ({DEFAULT_COUNT}, and at most 1,000), or for `discover` "
            f"entries in all ({DEFAULT_DISCOVERY_COUNT:,})."
        ),
    ] = None
    precision: fields.Precision | None = None
    layout: fields.Layout | None = None
    scaling: fields.Scaling | None = None
    scale_block: fields.ScaleBlock | None = None
    zero_points: fields.ZeroPoints = False
    method: Annotated[str, fields.choice(MEASURED_METHODS, "How workers time them.")] = "profiler"

    wait_s = math.inf
    routes = (
        _route(
            "POST",
            "/v1/jobs",
            "write",
            errors=(429,),
            example={"kind": "validate", "gpu": "h100", "problems": [fields.EXAMPLE_PROBLEM]},
        ),
    )


@dataclass
class JobsRequest(Request[JobPage]):
    """The unfinished jobs and then the others, each newest first."""

    gpu: fields.AGpu | None = None
    _: KW_ONLY
    limit: Annotated[int, fields.whole(f"At most {MAX_JOBS_PAGE:,} come.", 0, MAX_ID)] = 100
    offset: fields.Offset = 0

    routes = (_route("GET", "/v1/jobs", "read", name="list_jobs"),)


@dataclass
class JobRequest(Request[Job]):
    """A job's state and progress, at once or after waiting for its end."""

    id: _Id
    wait: Annotated[
        float, Field(_read_wait, f"Seconds to wait; at most {MAX_WAIT_S} pass.", {"minimum": 0})
    ] = 0

    routes = (_route("GET", "/v1/jobs/{id}", "read", name="get_job", errors=(404,)),)

    def __post_init__(self) -> None:
        self.wait_s = self.wait


@dataclass
class CancelJobRequest(Request[Job]):
    """Cancel a job. Its timings so far stay, as does work that another job waits for. One that has
    ended is returned as it is."""

    id: _Id

    routes = (_route("POST", "/v1/jobs/{id}/cancel", "write", errors=(404,)),)


@dataclass
class FleetRequest(Request[FleetStatus]):
    """The workers, the depth of each queue, and the latest 100 incidents: trouble that was no
    config's fault."""

    routes = (_route("GET", "/v1/fleet", "read", name="get_fleet"),)
