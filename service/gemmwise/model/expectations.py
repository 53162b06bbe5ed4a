"""What a calibration expects of the very configs that were timed."""

from collections.abc import Collection
from typing import NamedTuple

from gemmwise.backends.base import Backend, candidates_of
from gemmwise.backends.table import ConfigTable
from gemmwise.model.prediction import Predictor
from gemmwise.types.config import Config

_PLAIN_VENDOR_SPREAD = 0.12
_VENDOR_SPREAD = 0.25
_GUESSED_VENDOR_SPREAD = 0.6
"""Where the vendor library has no timings of such problems on this GPU."""


class Expectation(NamedTuple):
    runtime_s: float
    spread: float
    """Half the 90% range of the log runtime."""
    is_calibrated: bool


def expectations(
    predictor: Predictor, backend: Backend, timed: Collection[Config | None]
) -> dict[Config | None, Expectation]:
    """None stands for the vendor library. Illegal configs are left out."""
    problem, gpu = predictor.problem, predictor.gpu
    found: dict[Config | None, Expectation] = {}
    configs = [config for config in timed if config]
    illegal = backend.rejections(problem, gpu, configs) if configs else {}
    if legal := [config for index, config in enumerate(configs) if index not in illegal]:
        candidates = candidates_of(backend, problem, gpu, ConfigTable.of(backend.kernels, legal))
        p = predictor.predict(backend, candidates)
        rows = zip(legal, p.runtime_s.tolist(), p.spread.tolist(), strict=True)
        found.update((c, Expectation(s, w, p.basis == "calibrated")) for c, s, w in rows)
    if None in timed:
        found[None] = vendor_expectation(predictor)
    return found


def vendor_expectation(predictor: Predictor) -> Expectation:
    vendor = predictor.vendor()
    if vendor and vendor.basis == "calibrated":
        spread = _PLAIN_VENDOR_SPREAD if predictor.variety == "16-bit: plain" else _VENDOR_SPREAD
        return Expectation(vendor.runtime_s, spread, True)
    return Expectation(predictor.vendor_s(), _GUESSED_VENDOR_SPREAD, False)
