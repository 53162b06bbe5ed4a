"""Fits the physics' constants."""

from collections.abc import Sequence

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.model.constants import Constants
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.fitting.robust import solve
from gemmwise.model.physics import fused_forms, runtime_s
from gemmwise.model.problem_terms import ProblemTerms, terms_of

_MAX_ROWS = 40_000
_PRIOR_STRENGTH = 1.0
"""Holds the constants that the data says nothing about."""
_MAX_LOG_CHANGE = 3.0
_ORDER_EMPHASIS = 0.5
"""The share of a shape's mean error that is forgiven, since it cannot change a ranking."""


_runtimes = fused_forms(runtime_s, [Constants], [ProblemTerms])


def fit_constants(prior: Constants, observations: Sequence[Observation]) -> dict[str, float]:
    """Those that these configs' runtimes depend on."""
    samples = [each.thinned(max(_MAX_ROWS // len(observations), 2)) for each in observations]
    columns = np.hstack([_columns(sample) for sample in samples])
    measured = np.log(np.concatenate([sample.runtime_s for sample in samples]))
    sizes = np.array([len(sample) for sample in samples])
    shapes = np.repeat(np.arange(len(samples)), sizes)
    has_geometry = samples[0].candidates.has_geometry
    free, runtimes = prior.in_use(has_geometry), _runtimes[has_geometry]
    start = np.array(list(free.values()))

    def constants(log_changes: Floats) -> Constants:
        return Constants(*(start * np.exp(log_changes)).tolist())

    def residuals(log_changes: Floats) -> Floats:
        errors = np.log(runtimes(constants(log_changes), columns)[0]) - measured
        errors -= _ORDER_EMPHASIS * (np.bincount(shapes, errors) / sizes)[shapes]
        return np.concatenate([errors, _PRIOR_STRENGTH * log_changes])

    is_share = np.array([name.endswith(("efficiency", "share")) for name in free])
    upper = np.where(is_share, np.maximum(-np.log(start), 0), _MAX_LOG_CHANGE)
    fitted = constants(solve(residuals, np.zeros(len(start)), -_MAX_LOG_CHANGE, upper))
    return fitted.in_use(has_geometry)


def _columns(each: Observation) -> Floats:
    """The problem's terms beside each config, so that many problems are priced at once."""
    terms = np.array(terms_of(each.problem, each.gpu, each.scale.partition("/")[2]))
    without_knobs = each.candidates.values[
        : len(each.candidates.values) - len(each.candidates.knobs)
    ]
    return np.vstack([np.outer(terms, np.ones(len(each))), without_knobs])
