"""The soft-margin linear SVM, by dual coordinate descent (Hsieh et al., 2008).

It minimises |w|^2 / 2 + sum_i cost_i * max(0, 1 - y_i (w . x_i + b)). The bias is the weight of
one more constant feature. The dual has one variable 0 <= alpha_i <= cost_i per example, and
w = sum_i alpha_i y_i x_i; each step solves for one alpha exactly. Examples far from the margin are
set aside between full passes, and the duality gap says when to stop.
"""

import numpy as np

from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.learn.linear import Linear

BIAS_FEATURE = 10.0  # The constant feature is large, so that the bias is hardly regularised.
GAP = 2e-3  # The objective ends within this share of its minimum. A smaller gap takes longer.
MAX_PASSES = 200
SWEEPS = 40  # The most sweeps over the unsettled examples between two full passes.
# An example is set aside when it is this far from the margin. Less makes sweeps quicker, but needs
# more full passes.
SETTLED = 0.2


def fit_linear(
    X: Array,
    y: Array,
    costs: Array,
    alpha: Array | None = None,
    bias_feature: float = BIAS_FEATURE,
    tolerance: float = GAP,
) -> Linear:
    """Fit float32 rows `X` to `y` of +1 and -1. An example of cost 0 takes no part.

    `alpha` is a warm start, and is overwritten with the solution.
    """
    y, costs = np.asarray(y, np.float64), np.asarray(costs, np.float64)
    alpha = np.zeros(len(X)) if alpha is None else np.minimum(alpha, costs, out=alpha)
    weights = np.zeros(X.shape[1] + 1, np.float32)
    _add_rows(X, alpha * y, weights)
    weights[-1] = alpha @ y * bias_feature
    rng = np.random.default_rng(0)
    for _ in range(MAX_PASSES):
        margins = y * (X @ weights[:-1] + weights[-1] * bias_feature)
        half_norm = float(weights @ weights) / 2
        primal, dual = half_norm + costs @ np.maximum(0, 1 - margins), alpha.sum() - half_norm
        if primal - dual <= tolerance * primal:
            break
        active = np.flatnonzero(costs > 0)
        for _ in range(SWEEPS):
            held, margin = alpha[active], margins[active]
            settled = (held == 0) & (margin > 1 + SETTLED)
            settled |= (held == costs[active]) & (margin < 1 - SETTLED)
            active = rng.permutation(active[~settled])
            gap = _descend(X, y, costs, float(bias_feature), active, alpha, weights, margins)
            if gap <= max(tolerance * dual / 4, (primal - dual) / 100):
                break
    return Linear(weights[:-1].copy(), float(weights[-1] * bias_feature))


@kernel
def _add_rows(X: Array, factors: Array, total: Array) -> None:
    for i in range(len(X)):
        if factors[i]:
            for j in range(X.shape[1]):
                total[j] += np.float32(factors[i]) * X[i, j]


@kernel
def _descend(
    X: Array,
    y: Array,
    costs: Array,
    bias_feature: float,
    order: Array,
    alpha: Array,
    weights: Array,
    margins: Array,
) -> float:
    """Take one step per example in `order`. Return their duality gap before those steps."""
    size, gap = X.shape[1], 0.0
    for i in order:
        product = square = np.float32(0)
        for j in range(size):
            product += weights[j] * X[i, j]
            square += X[i, j] * X[i, j]
        margins[i] = y[i] * (product + weights[size] * bias_feature)
        slope = margins[i] - 1
        gap += slope * (alpha[i] if slope > 0 else alpha[i] - costs[i])
        best = min(max(alpha[i] - slope / (square + bias_feature**2), 0.0), costs[i])
        if best != alpha[i]:
            change = np.float32((best - alpha[i]) * y[i])
            alpha[i] = best
            for j in range(size):
                weights[j] += change * X[i, j]
            weights[size] += change * bias_feature
    return gap
