"""A small network that corrects the physics, and knows how far it is from its data.

It runs in fixed point. Activations are whole numbers and weights are multiples of a power of two,
so every float32 sum is exact, in whatever order BLAS takes it. A config's runtime is therefore
the same to the last bit whether it is priced alone or among thousands.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.model.features import Features, Singles

# Of float32's 24 bits, these leave 7 for sums, which stay far below 128.
ACTIVATION_STEPS = 256
WEIGHT_STEPS = 512

OUTPUT_SCALE = 0.125
"""Log runtime for one unit of output: small, so that rounding inside the network is negligible."""

_HALF_TRUST_DISTANCE = 6.0
"""The distance outside the data, summed over features, at which half the correction is applied."""
_MAX_LOG_NOISE = 2.0


class Adjustment(NamedTuple):
    log_factor: Floats
    noise: Floats
    """The error to expect of each config, relative to the typical one."""
    trust: Floats
    """1 among the data, falling to 0 far from it."""


@dataclass(frozen=True, eq=False)
class Correction:
    features: tuple[str, ...]
    low: Singles
    """With `high`, the box that holds the training data. Like `centre` and `gain`, a column."""
    high: Singles
    centre: Singles
    gain: Singles
    """0 for a feature that was constant in training."""
    weights: tuple[Singles, ...]
    biases: tuple[Singles, ...]
    spreads: Mapping[str, float]
    """For each fitted precision class, half the 90% range of the log runtime at noise 1."""

    def apply(self, features: Features) -> Adjustment:
        values = features.values
        if features.names != self.features:
            values = values[[features.names.index(name) for name in self.features]]
        inside = np.minimum(np.maximum(values, self.low), self.high)
        outside = np.abs(values - inside)
        outside *= ACTIVATION_STEPS
        distance = np.rint(outside, out=outside).sum(axis=0).astype(np.float64)
        trust = 1 / (1 + np.square(distance / (ACTIVATION_STEPS * _HALF_TRUST_DISTANCE)))

        inside -= self.centre
        inside *= self.gain * ACTIVATION_STEPS
        signal = inside
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                np.maximum(signal, 0, out=signal)
            signal = weight @ np.rint(signal, out=signal)
            signal += bias * ACTIVATION_STEPS
        log_factor, log_noise = signal.astype(np.float64) / ACTIVATION_STEPS
        noise = np.exp(np.minimum(np.maximum(log_noise, -_MAX_LOG_NOISE), _MAX_LOG_NOISE))
        return Adjustment(log_factor * (OUTPUT_SCALE * trust), noise, trust)


def on_weight_grid(values: Singles) -> Singles:
    rounded: Singles = np.rint(values * WEIGHT_STEPS) / WEIGHT_STEPS
    return rounded
