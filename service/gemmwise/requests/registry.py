"""Every request type, in the order of the reference."""

from typing import Any

from gemmwise.requests import (
    calibrations,
    catalog,
    files,
    jobs,
    leases,
    moe,
    queries,
    ranking,
    timings,
)
from gemmwise.requests.base import Request

REQUESTS: list[type[Request[Any]]] = [
    kind
    for module in (calibrations, catalog, files, jobs, timings, leases, ranking, queries, moe)
    for kind in vars(module).values()
    if isinstance(kind, type) and kind.__module__ == module.__name__ and "routes" in vars(kind)
]
