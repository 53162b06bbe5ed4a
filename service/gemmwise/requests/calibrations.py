"""Requests that refit the model, roll it back and list its revisions."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from gemmwise.requests import fields
from gemmwise.requests.base import Request, Route
from gemmwise.types.reports import CalibrationHistory, QueuedRefit, RefitReport, Rollback

_route = functools.partial(Route, tag="learn")


@dataclass
class CalibrateRequest(Request[RefitReport]):
    """Refit to the stored timings. The fit is served only if held-out shapes bear it out.

    It takes the place of any automatic refit that is due or running. After a rollback, only an
    admin may ask for it.
    """

    gpu: fields.AGpu
    backend: fields.Backend = "triton"
    wait: Annotated[bool, fields.flag("Answer once it has ended, and its fit is served.")] = False

    wait_s = math.inf
    routes = (
        _route(
            "POST",
            "/v1/calibrations",
            "write",
            query=("wait",),
            errors=(409,),
            also={202: QueuedRefit},
            example={"gpu": "h100"},
        ),
    )


@dataclass
class CalibrationsRequest(Request[CalibrationHistory]):
    """The revisions that a request can pin, and the latest 20 refits and rollbacks."""

    gpu: fields.AGpu | None = None
    _: KW_ONLY
    backend: fields.Backend = "triton"

    routes = (_route("GET", "/v1/calibrations", "read", name="list_calibrations"),)


@dataclass
class RollBackRequest(Request[Rollback]):
    """Serve a revision again. Stored timings still override its estimates.

    It is then held: no automatic refit runs, and none that was under way is promoted, until
    someone asks for a refit. That one learns from the same timings, so it may promote the same fit.
    """

    gpu: fields.AGpu
    revision: Annotated[
        str | None, fields.text("A revision, or `shipped`; by default, the one before that served.")
    ] = None
    _: KW_ONLY
    backend: fields.Backend = "triton"

    routes = (
        _route(
            "POST",
            "/v1/rollbacks",
            "admin",
            errors=(409,),
            example={"gpu": "h100", "revision": "shipped"},
        ),
    )
