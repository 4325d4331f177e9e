"""The soft-margin linear SVM, by dual coordinate descent (Hsieh et al., 2008).

It minimises |w|^2 / 2 + sum_i cost_i * max(0, 1 - y_i (w . x_i + b)). The bias is the weight of
one more constant feature. The dual has one variable 0 <= alpha_i <= cost_i an example, and
w = sum_i alpha_i y_i x_i; each step solves for one alpha exactly. Examples far from the margin are
set aside between full passes, and the duality gap says when to stop.
"""

import numpy as np

from detector.core.arrays import Array
from detector.core.jit import kernel
from detector.learn.linear import Linear

BIAS_FEATURE = 10.0  # large, so that the bias is hardly regularised
GAP = 2e-3  # of the objective: it is then this close to its minimum
MAX_PASSES = 200


def fit_linear(
    X: Array,
    y: Array,
    costs: Array,
    alpha: Array | None = None,
    bias_feature: float = BIAS_FEATURE,
) -> Linear:
    """Fit float32 rows `X` to `y` of +1 and -1. An example of cost 0 takes no part.

    `alpha` is a warm start, and is overwritten with the solution.
    """
    y, costs = np.asarray(y, np.float64), np.asarray(costs, np.float64)
    alpha = np.zeros(len(X)) if alpha is None else np.minimum(alpha, costs, out=alpha)
    weights = np.append((alpha * y).astype(np.float32) @ X, np.float32(alpha @ y * bias_feature))
    curvature = np.einsum("ij,ij->i", X, X).astype(np.float64) + bias_feature**2
    rng = np.random.default_rng(0)
    for _ in range(MAX_PASSES):
        margins = y * (X @ weights[:-1] + weights[-1] * bias_feature)
        half_norm = float(weights @ weights) / 2
        primal = half_norm + costs @ np.maximum(0, 1 - margins)
        if primal - (alpha.sum() - half_norm) <= GAP * primal:
            break
        settled = ((alpha == 0) & (margins > 1.1)) | ((alpha == costs) & (margins < 0.9))
        active = np.flatnonzero(~settled & (costs > 0))
        for _ in range(8):
            order = rng.permutation(active)
            _descend(X, y, costs, curvature, float(bias_feature), order, alpha, weights)
    return Linear(weights[:-1].copy(), float(weights[-1] * bias_feature))


@kernel
def _descend(
    X: Array,
    y: Array,
    costs: Array,
    curvature: Array,
    bias_feature: float,
    order: Array,
    alpha: Array,
    weights: Array,
) -> None:
    size = X.shape[1]
    for i in order:
        product = np.float32(0)
        for j in range(size):
            product += weights[j] * X[i, j]
        slope = y[i] * (product + weights[size] * bias_feature) - 1
        best = min(max(alpha[i] - slope / curvature[i], 0.0), costs[i])
        if best != alpha[i]:
            change = np.float32((best - alpha[i]) * y[i])
            alpha[i] = best
            for j in range(size):
                weights[j] += change * X[i, j]
            weights[size] += change * bias_feature
