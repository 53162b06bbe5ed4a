"""Fits the physics' constants."""

from collections.abc import Sequence

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.gpus import Gpu
from gemmwise.model.constants import Constants
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.fitting.robust import solve
from gemmwise.model.physics import price
from gemmwise.model.work import Work, count_work

_MAX_ROWS = 16_000
_PRIOR_STRENGTH = 0.5
"""Holds the constants that the data says nothing about."""
_MAX_LOG_CHANGE = 3.0
_ORDER_EMPHASIS = 0.5
"""The share of a shape's mean error that is forgiven, since it cannot change a ranking."""


def fit_constants(
    gpu: Gpu, backend: Backend, prior: Constants, observations: Sequence[Observation]
) -> Constants:
    samples = [each.thinned(max(_MAX_ROWS // len(observations), 2)) for each in observations]
    work = Work.stacked(
        [
            count_work(s.problem, gpu, s.table, backend.footprint(s.problem, gpu, s.table), s.cache)
            for s in samples
        ]
    )
    measured = np.log(np.concatenate([sample.runtime_s for sample in samples]))
    sizes = np.array([len(sample.table) for sample in samples])
    shapes = np.repeat(np.arange(len(samples)), sizes)
    start = np.array(prior)

    def constants(log_changes: Floats) -> Constants:
        return Constants(*(start * np.exp(log_changes)).tolist())

    def residuals(log_changes: Floats) -> Floats:
        errors = np.log(price(work, constants(log_changes)).runtime_s) - measured
        errors -= _ORDER_EMPHASIS * (np.bincount(shapes, errors) / sizes)[shapes]
        return np.concatenate([errors, _PRIOR_STRENGTH * log_changes])

    is_share = np.array([name.endswith(("efficiency", "share")) for name in Constants._fields])
    upper = np.where(is_share, np.maximum(-np.log(start), 0), _MAX_LOG_CHANGE)
    return constants(solve(residuals, np.zeros(len(start)), -_MAX_LOG_CHANGE, upper))
