"""Finds the few shapes whose timings are far from what all the others suggest."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.model.calibration import Calibration
from gemmwise.model.features import precision_class
from gemmwise.model.fitting.observations import Observation

_LEAST_LOG_DEVIATION = math.log(2)
_TIMES_TYPICAL_DEVIATION = 5
_MOST_SHARE = 0.1
"""More than this many are no accident, but something to learn."""


def find_outliers(
    backend: Backend, calibration: Calibration, observations: Sequence[Observation]
) -> list[Observation]:
    """Each is compared with those of its own precision class and scale."""
    groups: defaultdict[tuple[str, str], list[Observation]] = defaultdict(list)
    for each in observations:
        groups[precision_class(each.problem), each.scale].append(each)
    outliers: list[Observation] = []
    for group in groups.values():
        errors = np.array([_typical_error(backend, calibration, each) for each in group])
        deviations = np.abs(errors - np.median(errors))
        limit = max(_LEAST_LOG_DEVIATION, _TIMES_TYPICAL_DEVIATION * float(np.median(deviations)))
        furthest = np.argsort(-deviations, kind="stable")[: math.ceil(_MOST_SHARE * len(group))]
        outliers += [group[row] for row in furthest if deviations[row] > limit]
    return outliers


def _typical_error(backend: Backend, calibration: Calibration, each: Observation) -> float:
    expected_s = each.predictor(calibration).predict(backend, each.candidates).runtime_s
    return float(np.median(np.log(each.runtime_s / expected_s)))
