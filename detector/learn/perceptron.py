"""A perceptron with one hidden layer, which scores, classifies and corrects a box.

Its outputs are the log odds of an object, four corrections of the box, and a logit for each class.
Examples are stored as signed bytes, standardised. Training is AdamW on minibatches.
"""

from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import Event

import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.learn.calibration import sigmoid, softmax

OBJECT, BOX, CLASSES = 0, slice(1, 5), slice(5, None)
BOX_UNIT = 0.2  # One unit of output moves a box by this share of a side, or of its logarithm.
LEVELS = 16  # The steps of a byte per standard deviation. More are finer, but clip sooner.
BATCH = 256

# Variants learn as far as they would in this many steps at the full rate: far enough to tell
# apart what differs, and slowly enough for what holds for all to be learned as shared.
VARIANT_STEPS = 1800

TARGETS = np.dtype(
    [
        ("object", "f4"),  # the target probability of an object
        ("weight", "f4"),
        ("box", "f4", 4),  # the target correction of the box
        ("boxed", "f4"),  # the weight of the box's loss
        ("label", "i4"),  # the class, or -1 for none
        ("variant", "i4"),
    ]
)


@dataclass(frozen=True, eq=False)
class Perceptron:
    """The weights of a perceptron with one hidden layer of ReLUs."""

    hidden: Array
    """The hidden layer's weights, as (features, units)."""
    hidden_bias: Array
    output: Array
    """The output layer's weights, as (units, outputs)."""
    output_bias: Array
    variants: Array
    """What each kind of input, if there are kinds, adds to `output`: (kinds, units, outputs)."""

    def __post_init__(self) -> None:
        require_weights(*self.arrays)
        require(self.hidden.shape[1:] == self.hidden_bias.shape == self.output.shape[:1], "units")
        require(self.output.shape[1:] == self.output_bias.shape and self.classes >= 0, "outputs")
        require(self.variants.shape[1:] == self.output.shape, "variants")

    @staticmethod
    def random(
        features: int, units: int, classes: int, variants: int, rng: np.random.Generator
    ) -> "Perceptron":
        outputs = CLASSES.start + classes
        return Perceptron(
            rng.standard_normal((features, units), np.float32) * np.float32(0.5 / features**0.5),
            np.zeros(units, np.float32),
            rng.standard_normal((units, outputs), np.float32) * np.float32(0.01),
            np.zeros(outputs, np.float32),
            np.zeros((variants, units, outputs), np.float32),
        )

    @staticmethod
    def mean_of(members: "list[Perceptron]") -> "Perceptron":
        """Return one wider perceptron whose outputs are the mean of the members'."""
        return Perceptron(
            np.hstack([each.hidden for each in members]),
            np.concatenate([each.hidden_bias for each in members]),
            np.vstack([each.output for each in members]) / len(members),
            np.mean([each.output_bias for each in members], axis=0),
            np.hstack([each.variants for each in members]) / len(members),
        )

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.hidden, self.hidden_bias, self.output, self.output_bias, self.variants

    @property
    def classes(self) -> int:
        return len(self.output_bias) - int(CLASSES.start)

    def output_for(self, variant: int) -> Array:
        """Return the output layer's weights for one kind of input."""
        return np.asarray(self.output + self.variants[variant : variant + 1].sum(axis=0))

    def units(self, X: Array) -> Array:
        """Return the hidden layer's activations for each row of `X`."""
        return np.asarray(np.maximum(X @ self.hidden + self.hidden_bias, 0))

    def outputs(self, units: Array, variant: int) -> Array:
        return np.asarray(units @ self.output_for(variant) + self.output_bias, np.float64)


@dataclass(frozen=True, eq=False)
class Scaler:
    """A scaler standardises features and rounds them to signed bytes."""

    mean: Array
    spread: Array

    @staticmethod
    def of(X: Array) -> "Scaler":
        spread = X.std(axis=0)
        return Scaler(X.mean(axis=0), spread + np.float32(0.1 * spread.mean() + 1e-6))

    def __call__(self, X: Array) -> Array:
        return _quantised(X, self.mean, LEVELS / self.spread)

    def folded_into(self, standardised: Perceptron) -> Perceptron:
        """Return a perceptron that gives the same outputs from features that are not scaled."""
        hidden, bias, *rest = standardised.arrays
        hidden = hidden / self.spread[:, None]
        return Perceptron(hidden, bias - self.mean @ hidden, *rest)


@dataclass(frozen=True)
class Descent:
    """The settings of AdamW with dropout, and the trainer that uses them."""

    steps: int
    rate: float
    dropout: float
    decay: float

    def __call__(
        self,
        start: Perceptron,
        X: Array,
        targets: Array,
        rows: Array,
        rng: np.random.Generator,
        stop: Event,
    ) -> Perceptron:
        """Train on these `rows` of a `Scaler`'s bytes. The rate warms up, then falls to zero."""
        if not len(rows):
            return start
        weights = [array.copy() for array in start.arrays]
        moments = [np.zeros((2, array.size), np.float32) for array in weights]
        batch = np.empty((BATCH, X.shape[1]), np.float32)
        masks = (rng.random(X.shape[1] + 4096) >= self.dropout).astype(np.float32)
        masks /= LEVELS * (1 - self.dropout)
        epochs = self.steps * BATCH // len(rows) + 1
        order = np.concatenate([rng.permutation(rows) for _ in range(epochs)])
        pace = min(VARIANT_STEPS / self.steps, 4)
        for step in range(self.steps):
            if stop.is_set():
                raise CancelledError
            chosen = order[step * BATCH : (step + 1) * BATCH]
            _gather(X, chosen, masks, rng.integers(4096, size=BATCH), batch)
            rate = self.rate * min((step + 1) / 30, 1 - step / self.steps)
            slopes = gradients(weights, batch, targets[chosen])
            for array, slope, moment in zip(weights, slopes, moments, strict=True):
                decay, own = self.decay * (array.ndim > 1), pace if array.ndim == 3 else 1
                flat, flat_slope = array.reshape(-1), slope.reshape(-1)
                _adam(flat, flat_slope, moment, step + 1, rate * own, decay / own)
        return Perceptron(*weights)


def gradients(weights: list[Array], X: Array, targets: Array) -> list[Array]:
    """Return the gradient of the mean loss for each of `weights`.

    The loss is logistic for the object, Huber's for the box, and softmax for the class.
    """
    hidden, hidden_bias, output, output_bias, variants = weights
    units = X @ hidden
    units += hidden_bias
    np.maximum(units, 0, out=units)
    slope = units @ output + output_bias
    kinds = [np.flatnonzero(targets["variant"] == n) for n in range(len(variants))]
    for rows, variant in zip(kinds, variants, strict=True):
        slope[rows] += units[rows] @ variant
    slope[:, OBJECT] = (sigmoid(slope[:, OBJECT]) - targets["object"]) * targets["weight"]
    huber_slope = (2 * (slope[:, BOX] - targets["box"])).clip(-1, 1)
    slope[:, BOX] = huber_slope * targets["boxed"][:, None] / 2
    if slope[:, CLASSES].size:
        wanted = targets["label"][:, None] == np.arange(slope[:, CLASSES].shape[1])
        slope[:, CLASSES] = (softmax(slope[:, CLASSES]) - wanted) * wanted.any(axis=1)[:, None]
    slope /= len(X)
    back, of_variants = slope @ output.T, np.empty_like(variants)
    for rows, variant, result in zip(kinds, variants, of_variants, strict=True):
        back[rows] += slope[rows] @ variant.T
        result[:] = units[rows].T @ slope[rows]
    back *= units > 0
    return [X.T @ back, back.sum(axis=0), units.T @ slope, slope.sum(axis=0), of_variants]


@kernel
def _quantised(X: Array, mean: Array, gain: Array) -> Array:
    result = np.empty(X.shape, np.int8)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value = (X[i, j] - mean[j]) * gain[j]
            result[i, j] = np.int32(np.rint(min(max(value, np.float32(-127)), np.float32(127))))
    return result


@kernel
def _gather(X: Array, rows: Array, masks: Array, shifts: Array, batch: Array) -> None:
    """Copy rows to `batch` with dropout. Slicing one long mask is quicker than drawing new ones."""
    for i in range(len(rows)):
        source, mask, target = X[rows[i]], masks[shifts[i] :], batch[i]
        for j in range(len(source)):
            target[j] = np.float32(source[j]) * mask[j]


@kernel
def _adam(
    weights: Array, slope: Array, moments: Array, step: int, rate: float, decay: float
) -> None:
    first, second = moments[0], moments[1]
    gain = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    kept = np.float32(1 - rate * decay)
    for i in range(len(weights)):
        # The small terms keep a dead unit's moments from becoming denormal, which is slow.
        first[i] = np.float32(0.9) * first[i] + np.float32(0.1) * slope[i] + np.float32(1e-20)
        second[i] = (
            np.float32(0.99) * second[i] + np.float32(0.01) * slope[i] ** 2 + np.float32(1e-20)
        )
        weights[i] = weights[i] * kept - gain * first[i] / (np.sqrt(second[i]) + np.float32(1e-8))
