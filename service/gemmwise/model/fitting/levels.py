"""Fits what holds for all shapes alike: each timing scale's offset and each kernel's factor."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats, Ints
from gemmwise.model.fitting.robust import solve
from gemmwise.model.scales import REFERENCE, Offset, offset_of

_MICROSECOND = 1e-6
_MAX_OVERHEAD_US = 1000.0
_MAX_LOG_FACTOR = 7.0
_FAMILY_PRIOR_STRENGTH = 1.0
"""Leaves to the scale whatever all families share."""
_OVERHEAD_PRIOR_STRENGTH = 0.02
_FACTOR_PRIOR_STRENGTH = 0.02
_LEAST_KERNEL_SHARE = 0.1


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
