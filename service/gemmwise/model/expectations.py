"""What a calibration expects of the very configs that were timed."""

from collections.abc import Collection
from typing import NamedTuple

from gemmwise.backends.base import Backend, lineup_of
from gemmwise.backends.table import ConfigTable
from gemmwise.config import Config
from gemmwise.model.prediction import Predictor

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
        lineup = lineup_of(backend, problem, gpu, ConfigTable.of(backend.kernels, legal))
        p = predictor.predict(backend, lineup)
        rows = zip(legal, p.runtime_s.tolist(), p.spread.tolist(), strict=True)
        found.update((c, Expectation(s, w, p.basis == "calibrated")) for c, s, w in rows)
    if None in timed:
        vendor = predictor.vendor()
        is_calibrated = vendor is not None and vendor.basis == "calibrated"
        spread = _VENDOR_SPREAD if is_calibrated else _GUESSED_VENDOR_SPREAD
        found[None] = Expectation(predictor.vendor_s(), spread, is_calibrated)
    return found
