"""A perceptron with one hidden layer, which scores, classifies and corrects a box.

It is the RoI head of a two-stage detector. Its outputs are the log odds of an object, four
corrections of the box, and a logit for each class.
"""

from dataclasses import dataclass

import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array

OBJECT, BOX, CLASSES = 0, slice(1, 5), slice(5, None)
BOX_UNIT = 0.2  # One unit of output moves a box by this share of a side, or of its logarithm.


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
