"""Platt's scaling: a logistic curve from raw scores to the chance of being right."""

import numpy as np

from detector.core.arrays import Array


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def fit_platt(scores: Array, right: Array, prior: tuple[float, float]) -> tuple[float, float]:
    """Slope and offset. `prior` is the answer with no evidence, and pulls weakly on a little."""
    hits, misses = right.sum(), (~right).sum()
    target = np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))
    inputs, start = np.column_stack([scores, np.ones(len(scores))]), np.array(prior)
    pull = np.array([0.3 / prior[0] ** 2, 0.03])

    def loss(line: Array) -> float:
        logits = inputs @ line
        return float(
            (np.logaddexp(0, logits) - target * logits).sum() + pull @ (line - start) ** 2 / 2
        )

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
    """The factor on (n, classes) decisions whose softmax fits best, and its mean log loss."""
    doubt = 1 / (len(targets) + 2)  # as in Platt's targets: no run of successes proves certainty
    wanted = np.eye(decisions.shape[1])[targets] * (1 - doubt) + doubt / decisions.shape[1]
    factors = np.geomspace(0.1, 50, 60)
    logs = (np.log(softmax(factor * decisions).clip(1e-300)) for factor in factors)
    losses = [-np.average((wanted * log).sum(axis=1), weights=weights) for log in logs]
    return float(factors[np.argmin(losses)]), float(min(losses))
