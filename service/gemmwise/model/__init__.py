"""The performance model: named physics, times a learned correction. See docs/model.md."""

from typing import TYPE_CHECKING

from gemmwise.model.answers.ranking import rank
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.shipped import shipped_calibration
from gemmwise.types.lazy import on_first_use

if TYPE_CHECKING:
    from gemmwise.model.answers.discovery import discovery_set
    from gemmwise.model.answers.estimation import estimate
    from gemmwise.model.fitting.refitting import Refit, is_stale, refit
    from gemmwise.model.uploads.plausibility import check_timings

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

if not TYPE_CHECKING:
    __getattr__ = on_first_use(
        __name__,
        {
            "answers.discovery": "discovery_set",
            "answers.estimation": "estimate",
            "fitting.refitting": "Refit is_stale refit",
            "uploads.plausibility": "check_timings",
        },
    )
