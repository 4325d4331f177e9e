"""Many classes from two-class SVMs, on one or several blocks of features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array
from detector.learn.kernel_svm import solve_dual
from detector.learn.kernels import Kernel
from detector.learn.svm import fit_linear

Blocks = Sequence[Array]
"""One (n, features) matrix for each kind of feature."""
Solver = Callable[[Array, Array, Array], tuple[Array, float]]
"""Rows, which of them are positive, and their costs -> weights and a bias."""

SCHEMES = ("one-vs-all", "one-vs-one")
EXACT_UP_TO = 8000  # examples: their Gram matrix takes 0.5 GB in the solver
LANDMARKS = 2000
_ROWS_AT_ONCE = 1024


def balanced(targets: Array) -> Array:
    """Weights of mean 1 that give each class the same total."""
    counts = np.bincount(targets)
    return np.asarray(len(targets) / np.count_nonzero(counts) / counts[targets])


def duels(classes: int, scheme: str) -> list[tuple[int, int]]:
    """Each SVM's positive class and its negative one, or -1 for all the others."""
    if scheme == "one-vs-one" or classes == 2:
        return list(combinations(range(classes), 2))
    return [(k, -1) for k in range(classes)]


def fit_duels(
    solver: Solver, targets: Array, classes: int, scheme: str, C: float
) -> tuple[Array, Array]:
    """(weights, duels) and (duels,) biases."""
    costs, fitted = C * balanced(targets), []
    for ours, theirs in duels(classes, scheme):
        rows = np.flatnonzero((targets == ours) | (targets == theirs) | (theirs < 0))
        fitted.append(solver(rows, targets[rows] == ours, costs[rows]))
    return np.column_stack([weights for weights, _ in fitted]), np.array(
        [bias for _, bias in fitted]
    )


def gram_solver(gram: Array) -> Solver:
    def solve(rows: Array, positive: Array, costs: Array) -> tuple[Array, float]:
        coefficients = np.zeros(len(gram))
        part = gram if len(rows) == len(gram) else gram[np.ix_(rows, rows)]
        coefficients[rows], bias = solve_dual(part, positive, costs)
        return coefficients, bias

    return solve


def class_scores(decisions: Array, classes: int, scheme: str) -> Array:
    """(n, duels) -> (n, classes); the highest wins. Summed margins settle a tied vote."""
    if classes == 2:
        return decisions * (1, -1)
    if scheme == "one-vs-all":
        return decisions
    ours, theirs = (
        np.eye(classes)[list(side)] for side in zip(*duels(classes, scheme), strict=True)
    )
    votes, margins = (decisions > 0) @ ours + (decisions <= 0) @ theirs, decisions @ (ours - theirs)
    return np.asarray(votes + margins / (3 * (np.abs(margins) + 1)))


@dataclass(frozen=True, eq=False)
class MeanKernel:
    """The mean of one kernel a block, each scaled to its block."""

    kernels: tuple[Kernel, ...]
    centres: tuple[Array, ...]

    @staticmethod
    def scaled_to(blocks: Blocks, name: str) -> "MeanKernel":
        kernels = tuple(Kernel.scaled_to(block, name) for block in blocks)
        return MeanKernel(
            kernels, tuple(k.centre_of(b) for k, b in zip(kernels, blocks, strict=True))
        )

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
    kernel: MeanKernel
    support: tuple[Array, ...]
    coefficients: Array
    """(support, duels)."""
    biases: Array
    classes: int
    scheme: str

    def __post_init__(self) -> None:
        shape = len(self.support[0]), len(duels(self.classes, self.scheme))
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
    """Past `exact_up_to` examples, a linear SVM on Nyström features stands in."""
    kernel, classes = MeanKernel.scaled_to(blocks, kernel_name), int(targets.max()) + 1
    if len(targets) <= exact_up_to:
        coefficients, biases = fit_duels(
            gram_solver(kernel(blocks, blocks)), targets, classes, scheme, C
        )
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
        weights, biases = fit_duels(_linear_solver(similar @ basis), targets, classes, scheme, C)
        coefficients = basis.astype(np.float64) @ weights
        biases -= mean @ coefficients
    return MulticlassSvm(
        kernel, tuple(b[rows] for b in blocks), coefficients, biases, classes, scheme
    )


def _linear_solver(X: Array) -> Solver:
    def solve(rows: Array, positive: Array, costs: Array) -> tuple[Array, float]:
        part = X if len(rows) == len(X) else X[rows]
        linear = fit_linear(part, np.where(positive, 1, -1), costs, bias_feature=1.0)
        return linear.weights, linear.bias

    return solve
