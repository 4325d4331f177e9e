"""Multiclass SVMs, built from binary ones, on one or several blocks of features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array
from detector.learn.kernels import Kernel
from detector.learn.smo import solve_dual
from detector.learn.svm import fit_linear

Blocks = Sequence[Array]
"""One (n, features) matrix for each kind of feature."""
Solver = Callable[[Array, Array, Array], tuple[Array, float]]
"""A function from rows, their positive mask and their costs to weights and a bias."""

SCHEMES = ("one-vs-all", "one-vs-one")
EXACT_UP_TO = 8000  # The Gram matrix of this many examples takes 0.25 GB.
LANDMARKS = 2000  # More Nyström landmarks approximate the kernel better, but take longer.
_ROWS_AT_ONCE = 1024


def balanced(targets: Array) -> Array:
    """Return example weights of mean 1 that give each class the same total."""
    counts = np.bincount(targets)
    return np.asarray(len(targets) / np.count_nonzero(counts) / counts[targets])


def binary_problems(classes: int, scheme: str) -> list[tuple[int, int]]:
    """Return each SVM's positive class and its negative one, which is -1 for all the others."""
    if scheme == "one-vs-one" or classes == 2:
        return list(combinations(range(classes), 2))
    return [(k, -1) for k in range(classes)]


def fit_svms(
    solver: Solver, targets: Array, classes: int, scheme: str, C: float
) -> tuple[Array, Array]:
    """Fit each binary SVM. Return their weights, one column per SVM, and their biases."""
    costs, fitted = C * balanced(targets), []
    for positive, negative in binary_problems(classes, scheme):
        rows = np.flatnonzero((targets == positive) | (targets == negative) | (negative < 0))
        fitted.append(solver(rows, targets[rows] == positive, costs[rows]))
    weights, biases = zip(*fitted, strict=True)
    return np.column_stack(weights), np.array(biases)


def gram_solver(gram: Array) -> Solver:
    """Return a solver whose weights are dual coefficients, one per row of this Gram matrix."""

    def solve(rows: Array, positive: Array, costs: Array) -> tuple[Array, float]:
        coefficients = np.zeros(len(gram))
        part = gram if len(rows) == len(gram) else gram[np.ix_(rows, rows)]
        coefficients[rows], bias = solve_dual(part, positive, costs)
        return coefficients, bias

    return solve


def class_scores(decisions: Array, classes: int, scheme: str) -> Array:
    """Turn (n, SVMs) decisions into (n, classes) scores. Summed margins settle a tied vote."""
    if classes == 2:
        return decisions * (1, -1)
    if scheme == "one-vs-all":
        return decisions
    positive, negative = np.eye(classes)[np.transpose(binary_problems(classes, scheme))]
    votes = (decisions > 0) @ positive + (decisions <= 0) @ negative
    margins = decisions @ (positive - negative)
    return np.asarray(votes + margins / (3 * (np.abs(margins) + 1)))


@dataclass(frozen=True, eq=False)
class MeanKernel:
    """The mean of one kernel per block of features, each scaled to its block."""

    kernels: tuple[Kernel, ...]
    centres: tuple[Array, ...]

    @staticmethod
    def scaled_to(blocks: Blocks, name: str) -> "MeanKernel":
        kernels = tuple(Kernel.scaled_to(block, name) for block in blocks)
        centres = tuple(k.centre_of(b) for k, b in zip(kernels, blocks, strict=True))
        return MeanKernel(kernels, centres)

    def __call__(self, A: Blocks, B: Blocks) -> Array:
        gram = np.zeros((len(A[0]), len(B[0])), np.float32)
        for kernel, centre, a, b in zip(self.kernels, self.centres, A, B, strict=True):
            b = b - centre
            for first in range(0, len(a), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                gram[rows] += kernel(a[rows] - centre, b) / len(self.kernels)
        return gram


@dataclass(frozen=True, eq=False)
class MulticlassSvm:
    """A set of binary kernel SVMs that share their support vectors."""

    kernel: MeanKernel
    support: tuple[Array, ...]
    coefficients: Array
    """The dual coefficients, as (support vectors, SVMs)."""
    biases: Array
    classes: int
    scheme: str

    def __post_init__(self) -> None:
        shape = len(self.support[0]), len(binary_problems(self.classes, self.scheme))
        require(self.scheme in SCHEMES and self.coefficients.shape == shape, "the SVM's shape")

    def scores(self, blocks: Blocks) -> Array:
        decisions = self.kernel(blocks, self.support) @ self.coefficients + self.biases
        return class_scores(decisions, self.classes, self.scheme)


def fit_multiclass(
    blocks: Blocks,
    targets: Array,
    kernel_name: str,
    C: float,
    scheme: str,
    exact_up_to: int = EXACT_UP_TO,
) -> MulticlassSvm:
    """Fit a kernel SVM. Past `exact_up_to` examples, fit a linear one on Nyström features."""
    kernel, classes = MeanKernel.scaled_to(blocks, kernel_name), int(targets.max()) + 1
    if len(targets) <= exact_up_to:
        solver = gram_solver(kernel(blocks, blocks))
        coefficients, biases = fit_svms(solver, targets, classes, scheme, C)
        rows = np.flatnonzero(coefficients.any(axis=1))
        coefficients = coefficients[rows]
    else:
        chances, count = balanced(targets) / len(targets), min(LANDMARKS, exact_up_to)
        rows = np.random.default_rng(0).choice(len(targets), count, replace=False, p=chances)
        similar = kernel(blocks, [block[rows] for block in blocks])
        values, vectors = np.linalg.eigh(similar[rows].astype(np.float64))
        kept = values > 1e-6 * values[-1]
        basis = (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
        mean = similar.mean(axis=0)
        similar -= mean
        solver = _linear_solver(similar @ basis)
        weights, biases = fit_svms(solver, targets, classes, scheme, C)
        coefficients = basis.astype(np.float64) @ weights
        biases -= mean @ coefficients
    support = tuple(block[rows] for block in blocks)
    return MulticlassSvm(kernel, support, coefficients, biases, classes, scheme)


def _linear_solver(X: Array) -> Solver:
    def solve(rows: Array, positive: Array, costs: Array) -> tuple[Array, float]:
        part = X if len(rows) == len(X) else X[rows]
        linear = fit_linear(part, np.where(positive, 1, -1), costs, bias_feature=1.0)
        return linear.weights, linear.bias

    return solve
