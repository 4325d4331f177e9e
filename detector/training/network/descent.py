"""The optimiser: Muon (Jordan and others, 2024) for dense filters, and Adam for the rest.

A trained network goes on without batch norm, whose passes over every map are slow. Its gain is had
here instead: each step is taken as if the layer's inputs were standardised, in units of its
outputs' spread.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.models.network.graph import Graph, Program

Gradient = tuple[Array, Array]
"""The gradient of a layer's weights, and that of its bias."""

MOMENTUM, ADAM_MEMORY = 0.9, 0.99
NEWTON_SCHULZ = [(3.4445, -4.775, 2.0315)] * 4
BIAS_RATE = 0.5  # of the weights' rate
QUIET = 0.3  # of the mean spread, added to each input's, so that a quiet one is not blown up


class Optimiser:
    """It trains one layer's weights and bias in place. The weights have a row for each output."""

    def __init__(
        self, weights: Array, bias: Array, rate: float, muon: bool, decay: float = 0.0
    ) -> None:
        """`decay` is the weights' decay, over the rate."""
        self._decay = decay
        self.weights, self.bias, self._rate, self._muon = weights, bias, rate, muon
        self._rows = weights.reshape(len(weights), -1)
        self._moments = [np.zeros_like(self._rows) for _ in range(1 if muon else 2)]
        self._bias_moments = [np.zeros_like(bias), np.zeros_like(bias)]
        self.units = np.ones_like(bias)
        """The spread of each output when training began."""
        self._mean, self._gain = np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)

    def state(self) -> list[Array]:
        """Return the arrays that a checkpoint must keep."""
        return [self.weights, self.bias, self.units, *self._moments, *self._bias_moments]

    def expect(self, mean: Array, spread: Array) -> None:
        """Note the mean and the standard deviation of each of the layer's input channels."""
        gain, taps = 1 / (spread + QUIET * spread.mean() + 1e-4), self.weights[0, 0].size
        if self.weights.shape[1] == 1:  # depthwise: each output has an input of its own
            self._mean, self._gain = (x[:, None].repeat(taps, axis=1) for x in (mean, gain))
        else:
            self._mean, self._gain = (x.repeat(taps)[None] for x in (mean, gain))

    def descend(self, gradients: Sequence[Gradient], step: int, pace: float) -> None:
        """Take the step with this number, from 0, against the sum of the shards' gradients."""
        slope, bias = (x.reshape(len(x), -1) for x in gradients[0])
        for more, more_bias in gradients[1:]:
            slope += more.reshape(slope.shape)
            bias += more_bias[:, None]
        slope -= bias * self._mean
        slope *= self._gain
        if self._muon:
            _look_ahead(slope, self.units / self.units.max(), self._moments[0])
            move, length = orthogonal(slope), (max(slope.shape) / slope.shape[1]) ** 0.5
        else:
            move, length = _adam(slope, self._moments, step), slope.shape[1] ** -0.5
        lengths = self.units * np.float32(pace * self._rate)
        move *= self._gain
        move *= lengths[:, None] * np.float32(length)
        if self._decay:
            self._rows *= 1 - self._decay * pace * self._rate
        self._rows -= move
        self.bias += np.einsum("ij,ij->i", move, np.broadcast_to(self._mean, move.shape))
        self.bias -= BIAS_RATE * lengths * _adam(bias[:, 0], self._bias_moments, step)


def _adam(slope: Array, moments: list[Array], step: int) -> Array:
    momentum, square = moments
    momentum += (1 - MOMENTUM) * (slope - momentum)
    square += (1 - ADAM_MEMORY) * (slope * slope - square)
    unbias = (1 - ADAM_MEMORY ** (step + 1)) ** 0.5 / (1 - MOMENTUM ** (step + 1))
    return np.asarray(momentum * unbias / (np.sqrt(square) + 1e-8))


def orthogonal(matrix: Array) -> Array:
    """Bring all singular values near 1. The matrix's norm must be at most 1."""
    return _newton_schulz(len(matrix) > matrix.shape[1])(matrix)[0]


@cache
def _newton_schulz(tall: bool) -> Program:
    graph, x = Graph(), "x"
    for a, b, c in NEWTON_SCHULZ:
        gram = graph.add("Gemm", x, x, transA=int(tall), transB=int(not tall))
        factor = graph.add("Gemm", gram, gram, gram, alpha=c, beta=b)
        x = graph.add("Gemm", *((x, factor) if tall else (factor, x)), x, beta=a)
    return graph.compile([x], ["x"])


@kernel
def _look_ahead(slope: Array, units: Array, momentum: Array) -> None:
    """Update the momentum, and turn `slope` into Nesterov's direction, with a norm of 1."""
    keep, square = np.float32(MOMENTUM), np.float32(1e-20)
    for row in range(len(slope)):
        own, past = slope[row], momentum[row]
        for col in range(len(own)):
            value = own[col] * units[row]
            past[col] = value + keep * past[col]
            own[col] = value + keep * past[col]
            square += own[col] * own[col]
    slope *= np.float32(1 / np.sqrt(square))
