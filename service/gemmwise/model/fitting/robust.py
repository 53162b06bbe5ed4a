"""Least squares that a few wild rows cannot pull far."""

from collections.abc import Callable

import numpy as np

from gemmwise.backends.table import Floats

_TYPICAL_LOG_ERROR = 0.1
"""Larger errors count in proportion to their size, not its square."""
_MAX_EVALUATIONS = 30
_TOLERANCE = 1e-4


def solve(
    residuals: Callable[[Floats], Floats],
    start: Floats,
    lower: Floats | float,
    upper: Floats | float,
) -> Floats:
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
