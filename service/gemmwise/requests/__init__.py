"""One request type for each operation, with its fields, routes and scope.

The Python functions, the client, the server's routes and the OpenAPI document are all made from
these. The engine has a method for each: `RankWorkloadRequest` goes to `rank_workload`.
"""

from typing import TYPE_CHECKING

from gemmwise.types.lazy import on_first_use

__all__ = ["calibrations", "catalog", "files", "jobs", "moe", "queries", "ranking", "timings"]

if TYPE_CHECKING:
    from gemmwise.requests import calibrations, catalog, files, jobs, moe, queries, ranking, timings
else:
    __getattr__ = on_first_use(__name__, dict.fromkeys(__all__, ""))
