"""Trains a correction's network, with most of the effort on the configs that could win."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats, Ints
from gemmwise.model.calibration.correction import OUTPUT_SCALE, Correction
from gemmwise.model.calibration.features import Features
from gemmwise.native.layers import Singles, on_weight_grid

_MOMENTUM = 0.9
_VARIANCE_MEMORY = 0.99
_EPSILON = 1e-8

_SHAPES_PER_STEP = 16
_CONFIGS_PER_SHAPE = 24
_STEPS_PER_DRAW = 2000
"""Between draws the network's own favourites are found anew, so its mistakes get attention."""
_WARM_UP_SHARE = 0.03

_CLOSENESS_POWER = 3
_LEAST_ATTENTION = 0.03
"""How often a hopeless config is drawn, relative to the best."""
_SIZE_POWER = 0.35
_HUBER_WIDTH = 0.03
_LEVEL_WEIGHT = 0.5
"""Of a shape's mean error, relative to the errors that change its ranking."""
_REGRET_WEIGHT = 0.12
"""More than this wins no better picks, and makes the leader's predicted time too short."""
_REGRET_TEMPERATURE = 0.03
_MAX_REGRET = 0.5
_NOISE_WEIGHT = 0.02
_TYPICAL_ERROR = 0.03

_LEAST_DEVIATION = 0.25
"""Keeps a feature that barely varies from being magnified."""


class Network:
    """ReLU layers over rows of inputs. It starts by answering 0 to everything."""

    def __init__(self, widths: Sequence[int], rng: np.random.Generator) -> None:
        shapes = list(itertools.pairwise(widths))
        size = sum((inputs + 1) * outputs for inputs, outputs in shapes)
        # One flat array each, so that an optimiser step is a handful of operations.
        flat: list[Singles] = list(np.zeros((4, size), dtype=np.float32))
        self.parameters, self._gradient, self._mean, self._variance = flat
        self.weights, self.biases = _views(self.parameters, shapes)
        self._weight_gradients, self._bias_gradients = _views(self._gradient, shapes)
        for weight in self.weights[:-1]:
            weight[:] = rng.normal(0, len(weight) ** -0.5, weight.shape)
        self._layer_inputs: list[Singles] = []
        self._steps = 0
        self._anchor: Singles | None = None

    def start_from(self, weights: Sequence[Singles], biases: Sequence[Singles]) -> None:
        """Weight decay then pulls towards these, not towards zero."""
        for own, given in zip((*self.weights, *self.biases), (*weights, *biases), strict=True):
            own[:] = given
        self._anchor = self.parameters.copy()

    def forward(self, inputs: Singles) -> Singles:
        self._layer_inputs = []
        signal = inputs
        for weight, bias in zip(self.weights, self.biases, strict=True):
            if self._layer_inputs:
                # NumPy has a fast loop for two arrays, but not for an array and a number.
                np.maximum(signal, np.zeros_like(signal), out=signal)
            self._layer_inputs.append(signal)
            signal = signal @ weight
            signal += bias
        return signal

    def backward(self, output_gradient: Singles) -> Singles:
        """The gradient of all parameters, given that of the last `forward`'s outputs."""
        gradient = output_gradient
        ones = np.ones(len(gradient), dtype=np.float32)
        for layer, inputs in reversed(list(enumerate(self._layer_inputs))):
            np.matmul(inputs.T, gradient, out=self._weight_gradients[layer])
            np.matmul(ones, gradient, out=self._bias_gradients[layer])
            if layer:
                gradient = gradient @ self.weights[layer].T
                gradient *= inputs > 0
        return self._gradient

    def descend(self, gradient: Singles, rate: float, decay: float) -> None:
        """One step of Adam with decoupled weight decay."""
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        # The floor keeps idle units from decaying into denormal numbers, which are very slow.
        self._mean += _EPSILON**2
        self._variance += (1 - _VARIANCE_MEMORY) * (gradient**2 + _EPSILON**2 - self._variance)
        debias = (1 - _VARIANCE_MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        self.parameters *= 1 - rate * decay
        if self._anchor is not None:
            self.parameters += (rate * decay) * self._anchor
        self.parameters -= (rate * debias) * self._mean / np.sqrt(self._variance)


def _views(flat: Singles, shapes: Sequence[tuple[int, int]]) -> tuple[list[Singles], list[Singles]]:
    ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in shapes])
    layers = [
        part.reshape(inputs + 1, outputs)
        for part, (inputs, outputs) in zip(np.split(flat, ends[:-1]), shapes, strict=True)
    ]
    return [layer[:-1] for layer in layers], [layer[-1] for layer in layers]


class Example(NamedTuple):
    """One shape's configs."""

    features: Features
    log_modelled: Floats
    log_measured: Floats


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    max_steps: int
    max_epochs: int
    """Limits the steps on little data."""
    rate: float
    decay: float
    input_noise: float
    """In standard deviations. It smooths the network between the shapes that were timed."""


TUNING_RECIPE = Recipe(
    hidden=(), max_steps=4000, max_epochs=600, rate=1.5e-3, decay=2.0, input_noise=0.05
)
"""For a copy of a trained network, whose shape it keeps."""
FIRST_RECIPE = Recipe(
    hidden=(48, 32), max_steps=10_000, max_epochs=400, rate=3e-3, decay=0.2, input_noise=0.15
)
"""For a recorded sweep, with no network to start from."""
SPARSE_RECIPE = replace(FIRST_RECIPE, max_epochs=1200, decay=1.0)
"""Likewise for a store's timings, which may be only a few configs of each shape."""


def train_correction(
    examples: Sequence[Example], recipe: Recipe, start: Correction | None = None
) -> Correction:
    """Deterministic. The result has no spreads yet, since those need shapes it has not seen.

    From a `start`, it keeps what that knew wherever the examples do not say otherwise.
    """
    rng = np.random.default_rng(0)
    inputs = np.concatenate([example.features.values.T for example in examples])
    inputs = np.ascontiguousarray(inputs)
    modelled = np.concatenate([example.log_modelled for example in examples]).astype(np.float32)
    measured = np.concatenate([example.log_measured for example in examples]).astype(np.float32)
    sizes = np.array([len(example.log_measured) for example in examples])

    low, high = inputs.min(axis=0), inputs.max(axis=0)
    names, varies = examples[0].features.names, high > low
    if start:
        known = [names.index(name) for name in start.features]
        low[known], high[known] = (
            np.minimum(low[known], start.low),
            np.maximum(high[known], start.high),
        )
    centre = inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
    inputs -= centre
    deviation = np.sqrt(np.einsum("ij,ij->j", inputs, inputs) / len(inputs))
    gain = (high > low) / np.maximum(deviation, _LEAST_DEVIATION)
    inputs *= gain

    hidden = tuple(map(len, start.weights[:-1])) if start else recipe.hidden
    network = Network((len(names), *hidden, 2), rng)
    if start:
        network.start_from(*_standardised(start, names, centre, gain))
    batch = _SHAPES_PER_STEP * _CONFIGS_PER_SHAPE
    steps = min(recipe.max_steps, math.ceil(recipe.max_epochs * len(inputs) / batch))
    jitter = rng.standard_normal((64 * batch, inputs.shape[1]), dtype=np.float32)
    jitter *= recipe.input_noise * varies
    for first in range(0, steps, _STEPS_PER_DRAW):
        predicted = modelled + OUTPUT_SCALE * _outputs(network, inputs)
        draws = _draw(rng, sizes, measured, predicted, min(_STEPS_PER_DRAW, steps - first))
        for step, rows in enumerate(draws, first):
            place = rng.integers(len(jitter) - batch)
            outputs = network.forward(inputs[rows.ravel()] + jitter[place : place + batch])
            gradient = network.backward(_loss_gradient(outputs, modelled[rows], measured[rows]))
            network.descend(gradient, recipe.rate * _schedule((step + 0.5) / steps), recipe.decay)

    # The first layer takes over the standardising, so that a correction reads raw features.
    weights = [network.weights[0].T * gain, *(weight.T for weight in network.weights[1:])]
    weights = [on_weight_grid(weight) for weight in weights]
    biases = (network.biases[0] - weights[0] @ centre, *network.biases[1:])
    return Correction(names, low, high, tuple(weights), biases, spreads={})


def _standardised(
    start: Correction, names: Sequence[str], centre: Singles, gain: Singles
) -> tuple[list[Singles], list[Singles]]:
    """Its weights and biases, for standardised inputs of which some may be new to it."""
    first = np.zeros((len(start.weights[0]), len(names)), dtype=np.float32)
    first[:, [names.index(name) for name in start.features]] = start.weights[0]
    weights = [first / np.where(gain > 0, gain, 1), *start.weights[1:]]
    return [each.T for each in weights], [start.biases[0] + first @ centre, *start.biases[1:]]


def _schedule(progress: float) -> float:
    return min(progress / _WARM_UP_SHARE, 1 - progress)


def _outputs(network: Network, inputs: Singles) -> Singles:
    # In pieces that stay in the processor's cache.
    pieces = np.array_split(inputs, len(inputs) // 1024 + 1)
    return np.concatenate([network.forward(piece)[:, 0] for piece in pieces])


def _draw(
    rng: np.random.Generator, sizes: Ints, measured: Singles, predicted: Singles, steps: int
) -> Ints:
    """Rows by step, shape and config: mostly those that are fast, or are believed to be."""
    starts = np.cumsum(sizes) - sizes

    def behind_best(log_runtime: Singles) -> Singles:
        best: Singles = np.repeat(np.minimum.reduceat(log_runtime, starts), sizes)
        return log_runtime - best

    behind = np.minimum(behind_best(measured), behind_best(predicted)).astype(np.float64)
    attention = _LEAST_ATTENTION + np.exp(-_CLOSENESS_POWER * behind)
    attention /= np.repeat(np.add.reduceat(attention, starts), sizes)
    # A shape with a few timings must not count as much as a full sweep.
    weight = sizes**_SIZE_POWER
    shapes = rng.choice(len(sizes), (steps, _SHAPES_PER_STEP, 1), p=weight / weight.sum())
    strata = (np.arange(_CONFIGS_PER_SHAPE) + rng.random(shapes.shape)) / _CONFIGS_PER_SHAPE
    rows = np.searchsorted(np.cumsum(attention), shapes + strata)
    within: Ints = np.clip(rows, starts[shapes], (starts + sizes - 1)[shapes])
    return within


def _loss_gradient(outputs: Singles, modelled: Singles, measured: Singles) -> Singles:
    """Of Huber losses within and between shapes, the expected regret, and the noise's fit."""
    log_factor, log_noise = outputs.T.reshape(2, *measured.shape)
    predicted = modelled + OUTPUT_SCALE * log_factor
    errors = predicted - measured
    per_config = np.float32(1 / measured.shape[1])

    def pull(values: Singles) -> Singles:
        limited: Singles = np.minimum(np.maximum(values / _HUBER_WIDTH, -1), 1)
        return limited

    within = pull(errors - errors.sum(axis=1, keepdims=True) * per_config)
    within -= within.sum(axis=1, keepdims=True) * per_config
    slope = within + _LEVEL_WEIGHT * pull(errors)

    # The regret of a pick drawn by softmax over the predicted speeds.
    lead = (predicted.min(axis=1, keepdims=True) - predicted) / _REGRET_TEMPERATURE
    chance = np.exp(np.maximum(lead, -20))
    chance /= chance.sum(axis=1, keepdims=True)
    regret = np.minimum(measured - measured.min(axis=1, keepdims=True), _MAX_REGRET)
    excess = regret - (chance * regret).sum(axis=1, keepdims=True)
    slope -= (_REGRET_WEIGHT / (_REGRET_TEMPERATURE * per_config)) * chance * excess

    surprise = np.abs(errors) / (_TYPICAL_ERROR * np.exp(log_noise))
    gradient = np.empty_like(outputs)
    gradient[:, 0] = OUTPUT_SCALE * slope.ravel()
    gradient[:, 1] = _NOISE_WEIGHT * np.maximum(1 - surprise, -4).ravel()
    return gradient
