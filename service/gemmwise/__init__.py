"""Ranked GEMM kernel configs from a performance model, instead of autotuning.

What this module exports is public, as are `gemmwise.inductor`, `gemmwise.nvmmh` and
`gemmwise.triton`. Its other submodules are private, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

from gemmwise.types.lazy import on_first_use

if TYPE_CHECKING:
    from gemmwise.client import Client
    from gemmwise.engine.in_process import (
        accuracy,
        cover_range,
        discovery_set,
        estimate,
        find_paddings,
        list_accuracy,
        moe_configs,
        moe_tables,
        pin_table,
        plan,
        rank,
        rank_workload,
        read_shapes,
        review_moe_table,
        sweep,
    )
    from gemmwise.formats.pinned_table import read_table, write_table
    from gemmwise.hardware.custom import custom_gpu
    from gemmwise.hardware.gpus import Gpu, find_gpu, list_gpus
    from gemmwise.types.accuracy import (
        Accuracy,
        AccuracyList,
        AccuracySummary,
        HeldOutPoint,
        HeldOutProblem,
        TimedConfig,
        TimedConfigs,
    )
    from gemmwise.types.config import Config
    from gemmwise.types.errors import (
        AccessError,
        ConflictError,
        GemmwiseError,
        InputError,
        NotFoundError,
        OverloadedError,
        TooLargeError,
        UnavailableError,
    )
    from gemmwise.types.jobs import FleetStatus, Incident, Job, JobPage, QueueDepth, Worker
    from gemmwise.types.models import ExpertLayer, ModelSummary
    from gemmwise.types.moe import (
        MoeBatch,
        MoeConfig,
        MoeLayer,
        MoeRanking,
        MoeReview,
        MoeTables,
        ReviewedEntry,
    )
    from gemmwise.types.options import Callbacks
    from gemmwise.types.pinned_tables import PinnedTable, RefusedProblem
    from gemmwise.types.plans import Memory, Plan, PlanRun, SkippedLayer, Substitution
    from gemmwise.types.problem import Problem
    from gemmwise.types.rankings import (
        CutlassKernel,
        DiscoveryEntry,
        Estimate,
        MatmulParams,
        Metrics,
        NvfuserChoice,
        RankedConfig,
        Ranking,
        Rejection,
        Roofline,
        TimeBreakdown,
        VendorTime,
    )
    from gemmwise.types.reports import (
        BackendInfo,
        CalibrationHistory,
        Identity,
        ImportReport,
        QueuedRefit,
        RefitReport,
        Retraction,
        Revision,
        Rollback,
        ShapeEntry,
        Skipped,
        StoredTiming,
        TimingPage,
    )
    from gemmwise.types.shapes import ShapeList
    from gemmwise.types.sweeps import Padding, Paddings, Sweep, SweepPoint, VendorPadding
    from gemmwise.types.timing import Conditions, Timing, TimingBatch
    from gemmwise.types.workloads import (
        CoveringConfig,
        Interval,
        RangeCover,
        Workload,
        WorkloadEntry,
        WorkloadTotals,
    )


__all__ = [
    "AccessError",
    "Accuracy",
    "AccuracyList",
    "AccuracySummary",
    "BackendInfo",
    "CalibrationHistory",
    "Callbacks",
    "Client",
    "Conditions",
    "Config",
    "ConflictError",
    "CoveringConfig",
    "CutlassKernel",
    "DiscoveryEntry",
    "Estimate",
    "ExpertLayer",
    "FleetStatus",
    "GemmwiseError",
    "Gpu",
    "HeldOutPoint",
    "HeldOutProblem",
    "Identity",
    "ImportReport",
    "Incident",
    "InputError",
    "Interval",
    "Job",
    "JobPage",
    "MatmulParams",
    "Memory",
    "Metrics",
    "ModelSummary",
    "MoeBatch",
    "MoeConfig",
    "MoeLayer",
    "MoeRanking",
    "MoeReview",
    "MoeTables",
    "NotFoundError",
    "NvfuserChoice",
    "OverloadedError",
    "Padding",
    "Paddings",
    "PinnedTable",
    "Plan",
    "PlanRun",
    "Problem",
    "QueueDepth",
    "QueuedRefit",
    "RangeCover",
    "RankedConfig",
    "Ranking",
    "RefitReport",
    "RefusedProblem",
    "Rejection",
    "Retraction",
    "ReviewedEntry",
    "Revision",
    "Rollback",
    "Roofline",
    "ShapeEntry",
    "ShapeList",
    "Skipped",
    "SkippedLayer",
    "StoredTiming",
    "Substitution",
    "Sweep",
    "SweepPoint",
    "TimeBreakdown",
    "TimedConfig",
    "TimedConfigs",
    "Timing",
    "TimingBatch",
    "TimingPage",
    "TooLargeError",
    "UnavailableError",
    "VendorPadding",
    "VendorTime",
    "Worker",
    "Workload",
    "WorkloadEntry",
    "WorkloadTotals",
    "accuracy",
    "cover_range",
    "custom_gpu",
    "discovery_set",
    "estimate",
    "find_gpu",
    "find_paddings",
    "list_accuracy",
    "list_gpus",
    "moe_configs",
    "moe_tables",
    "pin_table",
    "plan",
    "rank",
    "rank_workload",
    "read_shapes",
    "read_table",
    "review_moe_table",
    "sweep",
    "write_table",
]

_HOMES = {
    "client": "Client",
    "engine.in_process": (
        "accuracy cover_range discovery_set estimate find_paddings list_accuracy moe_configs "
        "moe_tables pin_table plan rank rank_workload read_shapes review_moe_table sweep"
    ),
    "formats.pinned_table": "read_table write_table",
    "hardware.custom": "custom_gpu",
    "hardware.gpus": "Gpu find_gpu list_gpus",
    "types.accuracy": (
        "Accuracy AccuracyList AccuracySummary HeldOutPoint HeldOutProblem TimedConfig TimedConfigs"
    ),
    "types.config": "Config",
    "types.errors": (
        "AccessError ConflictError GemmwiseError InputError NotFoundError OverloadedError "
        "TooLargeError UnavailableError"
    ),
    "types.jobs": "FleetStatus Incident Job JobPage QueueDepth Worker",
    "types.models": "ExpertLayer ModelSummary",
    "types.moe": "MoeBatch MoeConfig MoeLayer MoeRanking MoeReview MoeTables ReviewedEntry",
    "types.options": "Callbacks",
    "types.pinned_tables": "PinnedTable RefusedProblem",
    "types.plans": "Memory Plan PlanRun SkippedLayer Substitution",
    "types.problem": "Problem",
    "types.rankings": (
        "CutlassKernel DiscoveryEntry Estimate MatmulParams Metrics NvfuserChoice RankedConfig "
        "Ranking Rejection Roofline TimeBreakdown VendorTime"
    ),
    "types.reports": (
        "BackendInfo CalibrationHistory Identity ImportReport QueuedRefit RefitReport Retraction "
        "Revision Rollback ShapeEntry Skipped StoredTiming TimingPage"
    ),
    "types.shapes": "ShapeList",
    "types.sweeps": "Padding Paddings Sweep SweepPoint VendorPadding",
    "types.timing": "Conditions Timing TimingBatch",
    "types.workloads": "CoveringConfig Interval RangeCover Workload WorkloadEntry WorkloadTotals",
    **dict.fromkeys(("inductor", "nvmmh", "triton"), ""),
}

__version__: str


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:
    _load = on_first_use(__name__, _HOMES)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("gemmwise")
        return _load(name)
