"""Functions of numbers, arrays and their stand-ins alike, from operations that can be fused.

NumPy's and LLVM's own logarithms and exponentials differ in their last bits. These have ten digits.
A single number takes `math`'s steps, which give the same bits in a fraction of the time.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from gemmwise.native.tracing import Traced

_LN_2 = math.log(2)
_ROOT_HALF = math.sqrt(0.5)
_ATANH_SERIES = [2 / (2 * term + 1) for term in range(6)]
_EXP_SERIES = [1 / math.factorial(term) for term in range(10)]
_LARGEST_EXPONENT = 700


def log(positive: Any) -> Any:
    scaled = positive * _ROOT_HALF
    fraction, exponent = math.frexp(scaled) if isinstance(scaled, float) else np.frexp(scaled)
    # The number is 2**exponent times this ratio's (1 + z) / (1 - z), which is near 1.
    z = (fraction - _ROOT_HALF) / (fraction + _ROOT_HALF)
    return exponent * _LN_2 + z * _polynomial(_ATANH_SERIES, z * z)


def exp(exponent: Any) -> Any:
    if isinstance(exponent, float) and abs(exponent) <= _LARGEST_EXPONENT:
        whole = round(exponent * (1 / _LN_2))
        return math.ldexp(_polynomial(_EXP_SERIES, exponent - whole * _LN_2), whole)
    exponent = np.minimum(np.maximum(exponent, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    doublings = np.rint(exponent * (1 / _LN_2))
    rest = _polynomial(_EXP_SERIES, exponent - doublings * _LN_2)
    return np.ldexp(rest, doublings.astype(np.int32))


def hypot(*sides: Any) -> Any:
    return np.sqrt(sum(side * side for side in sides))


def where_needed(
    flag: Any, work: Callable[[], Sequence[Any]], otherwise: Sequence[Any]
) -> Sequence[Any]:
    """`np.where` of each result, for costly work that long runs of columns do not need."""
    if isinstance(flag, Traced):
        return flag.tape.where_needed(flag, work, otherwise)
    return [np.where(flag, *pair) for pair in zip(work(), otherwise, strict=True)]


def plain(number: Any) -> float:
    """Python's float for one of NumPy's, while a stand-in stays as it is."""
    return cast(float, number) if isinstance(number, Traced) else float(number)


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
