"""The performance model: named physics, times a learned correction. See docs/model.md."""

from gemmwise.model.calibration import Calibration
from gemmwise.model.discovery import discovery_set
from gemmwise.model.estimation import estimate
from gemmwise.model.fitting.refitting import Refit, is_stale, refit
from gemmwise.model.plausibility import check_timings
from gemmwise.model.ranking import rank
from gemmwise.model.shipped import shipped_calibration

__all__ = [
    "Calibration",
    "Refit",
    "check_timings",
    "discovery_set",
    "estimate",
    "is_stale",
    "rank",
    "refit",
    "shipped_calibration",
]
