"""Robust least-squares fits: the physics' constants, timing scales' offsets, kernels' factors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats, Ints
from gemmwise.model.calibration.scales import IN_GRAPHS, REFERENCE, Offset, offset_of
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.physics.constants import SCALING, Constants
from gemmwise.model.physics.problem_terms import ProblemTerms, terms_of
from gemmwise.model.physics.runtime import fused_forms, runtime_s

_MICROSECOND = 1e-6
_MAX_OVERHEAD_US = 1000.0
_MAX_OVERLAP_US = 1.5
_MAX_LOG_FACTOR = 7.0
_FAMILY_PRIOR_STRENGTH = 1.0
"""Leaves to the scale whatever all families share."""
_OVERHEAD_PRIOR_STRENGTH = 0.02
_FACTOR_PRIOR_STRENGTH = 0.02
_LEAST_KERNEL_SHARE = 0.1

_TYPICAL_LOG_ERROR = 0.1
"""Larger errors count in proportion to their size, not its square."""
_MAX_EVALUATIONS = 30
_TOLERANCE = 1e-4

_MAX_ROWS = 40_000
_PRIOR_STRENGTH = 1.0
"""Holds the constants that the data says nothing about."""
_MAX_LOG_CHANGE = 3.0
_ORDER_EMPHASIS = 0.5
"""The share of a shape's mean error that is forgiven, since it cannot change a ranking."""

_runtimes = fused_forms(runtime_s, [Constants], [ProblemTerms])


class Levels(NamedTuple):
    """measured = offset(level * factor of the row's family * modelled)"""

    level: float
    family_factors: Floats
    offsets: dict[str, Offset]
    """The previous ones, with those of the timed scales fitted anew."""


def fit_levels(
    modelled_s: Floats,
    measured_s: Floats,
    scales: Sequence[str],
    families: Ints,
    family_count: int,
    previous: Mapping[str, Offset],
    *,
    level_is_known: bool,
    overlaps_launches: bool = False,
) -> Levels:
    """Each row has a scale and a family, such as a kernel.

    The reference scale sets the level. Without its timings the commonest scale does, unless the
    level is known from earlier timings of this GPU: the difference is then the method's.
    """
    names = sorted(set(scales))
    scale = np.array([names.index(name) for name in scales])
    priors = [offset_of(name, previous) for name in names]
    prior = np.concatenate(
        [
            np.log([offset.factor for offset in priors]),
            [offset.overhead_s / _MICROSECOND for offset in priors],
            np.zeros(family_count),
        ]
    )
    sizes = [len(names), len(names), family_count]
    strength = np.repeat(
        [_FACTOR_PRIOR_STRENGTH, _OVERHEAD_PRIOR_STRENGTH, _FAMILY_PRIOR_STRENGTH], sizes
    )
    lower = np.repeat([-_MAX_LOG_FACTOR, 0, -_MAX_LOG_FACTOR], sizes)
    upper = np.repeat([_MAX_LOG_FACTOR, _MAX_OVERHEAD_US, _MAX_LOG_FACTOR], sizes)
    for index, name in enumerate(names):
        if overlaps_launches and name.startswith(IN_GRAPHS):
            lower[len(names) + index] = -_MAX_OVERLAP_US
    if REFERENCE in names:
        # The profiler sees only the kernel, so a constant on top belongs to the physics.
        upper[len(names) + names.index(REFERENCE)] = np.finfo(np.float32).eps

    def parts(values: Floats) -> tuple[Floats, Floats, Floats]:
        log_factors, overheads_us, log_families = np.split(values, np.cumsum(sizes)[:-1])
        return np.exp(log_factors), overheads_us * _MICROSECOND, np.exp(log_families)

    def residuals(values: Floats) -> Floats:
        factors, overheads, by_family = parts(values)
        expected = modelled_s * by_family[families] * factors[scale] + overheads[scale]
        return np.concatenate([np.log(expected / measured_s), strength * (values - prior)])

    factors, overheads, by_family = parts(
        solve(residuals, np.clip(prior, lower, upper), lower, upper)
    )
    if REFERENCE in names:
        level = factors[names.index(REFERENCE)]
    else:
        level = 1.0 if level_is_known else factors[np.bincount(scale).argmax()]
    fitted = map(Offset, (factors / level).tolist(), overheads.tolist())
    offsets = {**(previous if level_is_known else {}), **dict(zip(names, fitted, strict=True))}
    if REFERENCE in offsets:
        offsets[REFERENCE] = Offset()
    return Levels(float(level), by_family, offsets)


def without_offset(measured_s: Floats, offset: Offset) -> Floats:
    """Timings on the model's own scale. An overhead never explains more than most of a timing."""
    kernel_s: Floats = np.maximum(measured_s - offset.overhead_s, _LEAST_KERNEL_SHARE * measured_s)
    return kernel_s / offset.factor


def solve(
    residuals: Callable[[Floats], Floats],
    start: Floats,
    lower: Floats | float,
    upper: Floats | float,
) -> Floats:
    """Least squares that a few outliers cannot pull far."""
    # SciPy takes longer to import than the rest of the package, and only fitting needs it.
    from scipy.optimize import least_squares

    # The solver sizes its first step by the start, and barely moves from one near zero.
    shift = 1 - start
    result = least_squares(
        lambda shifted: residuals(shifted - shift),
        start + shift,
        bounds=(lower + shift, upper + shift),
        loss="soft_l1",
        f_scale=_TYPICAL_LOG_ERROR,
        max_nfev=_MAX_EVALUATIONS,
        ftol=_TOLERANCE,
    )
    solution: Floats = np.clip(result.x - shift, lower, upper)
    return solution


def fit_constants(prior: Constants, observations: Sequence[Observation]) -> dict[str, float]:
    """Those that these configs' runtimes depend on.

    Kernels with block scales are unlike the others, so where there are both, they set only the
    constants of their own work.
    """
    plain = [each for each in observations if not each.problem.has_block_scales]
    scaled = [each for each in observations if each.problem.has_block_scales]
    if not (plain and scaled):
        return _fit_some(prior, observations, Constants._fields)
    return _fit_some(Constants.named(_fit_some(prior, plain, Constants._fields)), scaled, SCALING)


def _fit_some(
    prior: Constants, observations: Sequence[Observation], names: Collection[str]
) -> dict[str, float]:
    samples = [each.thinned(max(_MAX_ROWS // len(observations), 2)) for each in observations]
    columns = np.hstack([_columns(sample) for sample in samples])
    measured = np.log(np.concatenate([sample.runtime_s for sample in samples]))
    sizes = np.array([len(sample) for sample in samples])
    shapes = np.repeat(np.arange(len(samples)), sizes)
    has_geometry = samples[0].candidates.has_geometry
    free = {name: value for name, value in prior.in_use(has_geometry).items() if name in names}
    runtimes = _runtimes[has_geometry]
    start = np.array(list(free.values()))

    def constants(log_changes: Floats) -> Constants:
        return prior._replace(
            **dict(zip(free, (start * np.exp(log_changes)).tolist(), strict=True))
        )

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
