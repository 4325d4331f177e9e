"""Calibration, which turns raw scores into chances: Platt scaling and temperature scaling."""

from bisect import bisect_left

import numpy as np

from detector.core.arrays import Array


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def fit_platt(scores: Array, right: Array, prior: tuple[float, float]) -> tuple[float, float]:
    """Fit the slope and offset of a logistic curve from `scores` to the chance of being `right`.

    `prior` is the answer when there are no examples, and it pulls weakly when there are few.
    """
    hits, misses = right.sum(), (~right).sum()
    target = np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))
    inputs, start = np.column_stack([scores, np.ones(len(scores))]), np.array(prior)
    pull = np.array([0.3 / prior[0] ** 2, 0.03])

    def loss(line: Array) -> float:
        logits = inputs @ line
        log_loss = (np.logaddexp(0, logits) - target * logits).sum()
        return float(log_loss + pull @ (line - start) ** 2 / 2)

    line = start
    for _ in range(100):
        chance = sigmoid(inputs @ line)
        slope = inputs.T @ (chance - target) + pull * (line - start)
        step = np.linalg.solve(inputs.T * (chance * (1 - chance)) @ inputs + np.diag(pull), slope)
        while loss(line - step) > loss(line) and np.abs(step).max() > 1e-9:
            step /= 2
        line = line - step
        if np.abs(step).max() < 1e-7:
            break
    return max(float(line[0]), prior[0] / 100), float(line[1])  # a rising curve keeps the ranking


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def fit_sharpness(decisions: Array, targets: Array, weights: Array) -> tuple[float, float]:
    """Return the factor on (n, classes) decisions whose softmax fits best, and its log loss."""
    # Labels are smoothed as Platt's targets are, because no run of successes proves certainty.
    smoothing, classes = 1 / (len(targets) + 2), decisions.shape[1]
    wanted = np.eye(classes)[targets] * (1 - smoothing) + smoothing / classes
    factors = np.geomspace(0.1, 50, 60)

    def loss(n: int) -> float:
        logs = np.log(softmax(factors[n] * decisions).clip(1e-300))
        return -float(np.average((wanted * logs).sum(axis=1), weights=weights))

    # The loss is convex in the factor, so it is least where it stops falling.
    best = bisect_left(range(len(factors) - 1), True, key=lambda n: loss(n) <= loss(n + 1))
    return float(factors[best]), loss(best)
