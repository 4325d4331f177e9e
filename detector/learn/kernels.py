"""Kernels and distances between the rows of two matrices."""

from dataclasses import dataclass

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.learn.pyramid_match import pyramid_match

KERNELS = ("linear", "poly", "rbf", "intersection", "pyramid-match")
DISTANCES = ("euclidean", "l1", "chi2")
_SMALLER, _L1, _CHI2 = range(3)


@dataclass(frozen=True)
class Kernel:
    """One of the `KERNELS`, with its parameters.

    In that order they are gamma x.y, (gamma x.y + 1)^degree, exp(-gamma |x - y|^2), gamma
    sum(min(x, y)), and the pyramid match of rows that encode sets.
    """

    name: str
    gamma: float = 1.0
    degree: int = 2

    def __post_init__(self) -> None:
        require(self.name in KERNELS and self.gamma > 0 and self.degree >= 1, "unknown kernel")

    @staticmethod
    def scaled_to(X: Array, name: str, degree: int = 2, gamma: float = 1.0) -> "Kernel":
        """Return the kernel with `gamma` divided by the spread of `X`, so one C suits any data."""
        if name == "pyramid-match":
            return Kernel(name)
        if name == "intersection":
            spread = np.abs(X - X.mean(axis=0)).sum(axis=1).mean()
        else:
            spread = X.var(axis=0, dtype=np.float64).sum()
        return Kernel(name, gamma / max(float(spread), 1e-12), degree)

    def centre_of(self, X: Array) -> Array:
        """Return the vector to subtract from examples, to keep a polynomial's terms comparable."""
        if self.name in ("intersection", "pyramid-match"):
            return np.zeros(X.shape[1], X.dtype)
        return np.asarray(X.mean(axis=0))

    def __call__(self, A: Array, B: Array) -> Array:
        """Return the (len(A), len(B)) Gram matrix."""
        if self.name == "pyramid-match":
            return pyramid_match(A, B)
        if self.name == "intersection":
            return self.gamma * _pairwise(A, B, _SMALLER)
        if self.name == "rbf":
            gram = _squared_distances(A, B)
            return np.asarray(np.exp(np.multiply(gram, -self.gamma, out=gram), out=gram))
        gram = self.gamma * (A @ B.T)
        return np.asarray(gram if self.name == "linear" else (gram + 1) ** self.degree)


def distances(A: Array, B: Array, name: str) -> Array:
    """Return (len(A), len(B)) distances. Chi-squared is sum((x - y)^2 / (|x| + |y|)) / 2."""
    if name == "euclidean":
        return np.asarray(np.sqrt(_squared_distances(A.astype(float), B.astype(float))))
    return _pairwise(A, B, {"l1": _L1, "chi2": _CHI2}[name])


def _squared_distances(A: Array, B: Array) -> Array:
    squares = A @ B.T
    squares *= -2
    squares += np.einsum("ij,ij->i", A, A)[:, None]
    squares += np.einsum("ij,ij->i", B, B)
    return np.asarray(np.maximum(squares, 0, out=squares))


def _pairwise(A: Array, B: Array, term: int) -> Array:
    require(A.shape[1] == B.shape[1], "the matrices have different features")
    sums = np.empty((len(A), len(B)), np.float32)
    _sum_terms(np.ascontiguousarray(A, np.float32), np.ascontiguousarray(B, np.float32), term, sums)
    return sums


@kernel
def _sum_terms(A: Array, B: Array, term: int, sums: Array) -> None:
    tile = 16  # rows of A that stay in cache while B streams past
    for first in range(0, len(A), tile):
        for j in range(len(B)):
            for i in range(first, min(first + tile, len(A))):
                a, b, total = A[i], B[j], np.float32(0)
                if term == _SMALLER:
                    for k in range(len(a)):
                        total += a[k] if a[k] < b[k] else b[k]
                elif term == _L1:
                    for k in range(len(a)):
                        total += abs(a[k] - b[k])
                else:
                    for k in range(len(a)):
                        mass = np.float32(2) * (abs(a[k]) + abs(b[k])) + np.float32(1e-20)
                        total += (a[k] - b[k]) * (a[k] - b[k]) / mass
                sums[i, j] = total
