"""A small network that corrects the physics, and knows how far it is from its data.

It runs in fixed point. Activations are whole numbers and weights are multiples of a power of two,
so every float32 sum is exact, in whatever order BLAS takes it. A config's runtime is therefore
the same to the last bit whether it is priced alone or among thousands.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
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
    """ReLU layers with two outputs: the logs of a factor on the runtime, and of its noise."""

    features: tuple[str, ...]
    low: Singles
    """With `high`, the box that holds the training data. Inputs are clipped to it."""
    high: Singles
    weights: tuple[Singles, ...]
    """Outputs by inputs, in multiples of 1 / WEIGHT_STEPS."""
    biases: tuple[Singles, ...]
    spreads: Mapping[str, float]
    """For each precision class that it knows, half the 90% range of the log runtime at noise 1."""

    def apply(self, features: Features) -> Adjustment:
        values = features.values
        if features.names != self.features:
            values = values[[features.names.index(name) for name in self.features]]
        low, high, thresholds, output_bias = self._fixed_point
        widest = max(len(values), *map(len, self.weights))
        front, back = np.empty((2, widest, values.shape[1]), dtype=np.float32)

        given, signal = back[: len(values)], front[: len(values)]
        np.rint(np.multiply(values, ACTIVATION_STEPS, out=given), out=given)
        np.minimum(np.maximum(given, low, out=signal), high, out=signal)
        given -= signal
        distance = np.abs(given, out=given).sum(axis=0).astype(np.float64)
        trust = 1 / (1 + np.square(distance / (ACTIVATION_STEPS * _HALF_TRUST_DISTANCE)))

        for weight, threshold in zip(self.weights[:-1], thresholds, strict=True):
            signal = np.matmul(weight, signal, out=back[: len(weight)])
            np.rint(np.maximum(signal, threshold, out=signal), out=signal)
            front, back = back, front
        log_factor, log_noise = (self.weights[-1] @ signal + output_bias) / ACTIVATION_STEPS
        noise = np.exp(np.minimum(np.maximum(log_noise, -_MAX_LOG_NOISE), _MAX_LOG_NOISE))
        return Adjustment(log_factor * (OUTPUT_SCALE * trust), noise, trust)

    @cached_property
    def _fixed_point(self) -> tuple[Singles, Singles, list[Singles], Floats]:
        """The box, each hidden layer's thresholds and the last bias, as columns of whole steps.

        relu(x + b) is max(x, -b) + b, and the last term can join the next layer's bias. That saves
        a pass over every layer's activations.
        """
        low, high, *biases = (
            np.rint(vector[:, None] * np.float64(ACTIVATION_STEPS))
            for vector in (self.low, self.high, *self.biases)
        )
        for layer in range(1, len(biases)):
            biases[layer] += np.rint(self.weights[layer] @ biases[layer - 1])
        thresholds = [-bias.astype(np.float32) for bias in biases[:-1]]
        return low.astype(np.float32), high.astype(np.float32), thresholds, biases[-1]


def on_weight_grid(values: Singles) -> Singles:
    rounded: Singles = np.rint(values * WEIGHT_STEPS) / WEIGHT_STEPS
    return rounded
