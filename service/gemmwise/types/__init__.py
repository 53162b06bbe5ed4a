"""Problems, configs, timings and answers. Needs only the standard library."""

from typing import TYPE_CHECKING

from gemmwise.types.lazy import on_first_use

__all__ = ["jobs", "pinned_tables", "reports", "workloads"]

if TYPE_CHECKING:
    from gemmwise.types import jobs, pinned_tables, reports, workloads
else:
    __getattr__ = on_first_use(__name__, dict.fromkeys(__all__, ""))
