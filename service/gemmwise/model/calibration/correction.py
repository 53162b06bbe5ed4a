"""A small network that corrects the physics, and knows how far it is from its data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.model.calibration.features import IN_GRAPH, KNOB_PREFIX, Features
from gemmwise.model.calibration.routing_features import ROUTING_FEATURES
from gemmwise.native import Fused, Layers, exp
from gemmwise.native.layers import Singles

OUTPUT_SCALE = 0.125
"""Log runtime for one unit of output: small, so that rounding inside the network is negligible."""

_HALF_TRUST_DISTANCE = 6.0
"""The distance outside the data, summed over features, at which half the correction is applied."""
_MAX_LOG_NOISE = 2.0


class Spreads(NamedTuple):
    """Halves of 90% ranges of the log runtime."""

    far: float = 0.0
    """Far from the network's data."""
    near: float = 0.0
    """Among its data, at noise 1. It is 0 where that is unknown."""
    transfer: float = 0.0
    """What another GPU or kernel adds there."""


class _Outputs(NamedTuple):
    log_factor: Floats
    log_noise: Floats
    distance: Floats


class Adjustment(NamedTuple):
    factor: Floats
    noise: Floats
    """The error to expect of each config, relative to the typical one."""
    spread: Floats


def _adjustment(s: Spreads, o: _Outputs) -> Adjustment:
    trust = _HALF_TRUST_DISTANCE**2 / (np.square(o.distance) + _HALF_TRUST_DISTANCE**2)
    noise = exp(np.minimum(np.maximum(o.log_noise, -_MAX_LOG_NOISE), _MAX_LOG_NOISE))
    near = np.sqrt(np.square(s.near * noise) + np.square(s.transfer))
    spread = np.where(s.near, s.far + trust * (near - s.far), s.far)
    return Adjustment(exp(o.log_factor * (OUTPUT_SCALE * trust)), noise, spread)


_adjusted = Fused(_adjustment, [Spreads], [_Outputs])
_UNKNOWN = Spreads()


@dataclass(frozen=True, eq=False)
class Correction:
    """ReLU layers with two outputs: the logs of a factor on the runtime, and of its noise."""

    features: tuple[str, ...]
    low: Singles
    """With `high`, the box that holds the training data. Inputs are clipped to it."""
    high: Singles
    weights: tuple[Singles, ...]
    """Outputs by inputs."""
    biases: tuple[Singles, ...]
    spreads: Mapping[str, float]
    """For each precision class that it knows, and its varieties: half the 90% range of the log
    runtime at noise 1.
    """

    def apply(self, features: Features, spreads: Spreads = _UNKNOWN) -> Adjustment:
        if (layers := self._layers.get(features.names)) is None:
            layers = self._layers[features.names] = self._reading(features.names)
        rows = _adjusted(spreads, layers(features.values))
        return Adjustment(rows[0], rows[1], rows[2])

    def elsewhere(self, strength: float) -> "Correction":
        """With this share of each log factor, and with no ranges."""
        weights = (*self.weights[:-1], strength * self.weights[-1])
        biases = (*self.biases[:-1], strength * self.biases[-1])
        return replace(self, weights=weights, biases=biases, spreads={})

    def has_met(self, variety: str) -> bool:
        """Whether it has a range for such problems, in any precision class."""
        return variety.partition(":")[2] in self._parts

    @cached_property
    def _parts(self) -> set[str]:
        return {name.partition(":")[2] for name in self.spreads}

    @cached_property
    def optional_features(self) -> tuple[str, ...]:
        """Those that are worked out only for a correction that reads them."""
        named = (IN_GRAPH, *ROUTING_FEATURES)
        return tuple(
            name for name in self.features if name.startswith(KNOB_PREFIX) or name in named
        )

    @cached_property
    def _layers(self) -> dict[tuple[str, ...], Layers]:
        return {}

    def _reading(self, names: tuple[str, ...]) -> Layers:
        """For inputs with these names. Those that it never learned have no weight and no bounds."""
        low, high = np.outer([-np.inf, np.inf], np.ones(len(names))).astype(np.float32)
        first = np.zeros((len(self.weights[0]), len(names)), dtype=np.float32)
        known = [names.index(name) for name in self.features]
        low[known], high[known], first[:, known] = self.low, self.high, self.weights[0]
        return Layers(low, high, (first, *self.weights[1:]), self.biases)
