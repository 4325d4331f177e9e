"""Kernel SVMs. Each is fitted by SMO, and kept as plain arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array
from detector.learn.kernels import Kernel
from detector.learn.smo import solve_dual

LEVELS = 32  # The intersection SVM rounds features to this many values. More need larger tables.
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class KernelSvm:
    """A binary kernel SVM. Its support vectors have had `centre` subtracted."""

    kernel: Kernel
    centre: Array
    support: Array
    coefficients: Array
    bias: float

    def __post_init__(self) -> None:
        require(self.support.shape == (len(self.coefficients), len(self.centre)), "support shape")

    @property
    def features(self) -> int:
        return len(self.centre)

    def describe(self) -> str:
        return f"{self.kernel.name} SVM of {len(self.support)} vectors"

    def decision(self, X: Array) -> Array:
        parts = np.split(X, range(_ROWS_AT_ONCE, len(X), _ROWS_AT_ONCE))
        return np.asarray(np.concatenate([self._sums(p - self.centre) for p in parts]) + self.bias)

    def _sums(self, X: Array) -> Array:
        quadratic = self.kernel.name == "poly" and self.kernel.degree == 2
        if quadratic and self.features < len(self.support):
            X = np.pad(X, ((0, 0), (0, 1)), constant_values=1)
            return np.asarray(np.einsum("ij,ij->i", X @ self._form, X), np.float64)
        return np.asarray(self.kernel(X, self.support) @ self.coefficients)

    @cached_property
    def _form(self) -> Array:
        """The quadratic form that all support vectors add up to, under a kernel of degree 2."""
        vectors = np.column_stack([self.kernel.gamma * self.support, np.ones(len(self.support))])
        return np.asarray(vectors.T * self.coefficients @ vectors, np.float32)


@dataclass(frozen=True, eq=False)
class IntersectionSvm:
    """An intersection-kernel SVM, as one lookup table per feature (Maji, Berg and Malik, 2008).

    This works because the kernel is a sum over features. Features are rounded to `LEVELS` values,
    which makes the tables exact.
    """

    step: float
    tables: Array
    """The score of each level of each feature, as (features, LEVELS)."""
    bias: float

    def __post_init__(self) -> None:
        require(self.tables.shape[1:] == (LEVELS,) and self.step > 0, "tables")

    @property
    def features(self) -> int:
        return len(self.tables)

    def describe(self) -> str:
        return "intersection SVM"

    def decision(self, X: Array) -> Array:
        entries = to_levels(X, self.step) + LEVELS * np.arange(self.features, dtype=np.int32)
        return np.asarray(self.tables.take(entries).sum(axis=1, dtype=np.float64) + self.bias)


def to_levels(X: Array, step: float) -> Array:
    """Round features to whole multiples of `step`, and return those from 0 to `LEVELS` - 1."""
    return np.asarray((X * np.float32(1 / step) + np.float32(0.5)).clip(0, LEVELS - 1), np.int32)


def fit_kernel_svm(
    X: Array, positive: Array, name: str, C: float, degree: int = 2, gamma: float = 1.0
) -> KernelSvm | IntersectionSvm:
    """Fit a binary SVM to the rows of `X`. `gamma` is relative: see `Kernel.scaled_to`."""
    X, costs = np.asarray(X, np.float32), np.full(len(X), C)
    if name == "intersection":
        step = max(float(X.max()), 1e-12) / (LEVELS - 1)
        levels = to_levels(X, step).astype(np.float32)
        kernel = Kernel.scaled_to(levels, name, gamma=gamma)
        coefficients, bias = solve_dual(kernel(levels, levels), positive, costs)
        levels, weights = levels[coefficients != 0], kernel.gamma * coefficients[coefficients != 0]
        tables = [weights @ np.minimum(levels, level) for level in range(LEVELS)]
        return IntersectionSvm(step, np.ascontiguousarray(np.transpose(tables), np.float32), bias)
    kernel = Kernel.scaled_to(X, name, degree, gamma)
    centre = kernel.centre_of(X)
    X = X - centre
    coefficients, bias = solve_dual(kernel(X, X), positive, costs)
    return KernelSvm(kernel, centre, X[coefficients != 0], coefficients[coefficients != 0], bias)
