"""A multilayer perceptron with its gradients, and the Adam optimiser."""

import itertools
from collections.abc import Sequence

import numpy as np

from gemmwise.native.layers import Singles

_MOMENTUM = 0.9
_VARIANCE_MEMORY = 0.99
_EPSILON = 1e-8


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
