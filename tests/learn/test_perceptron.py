from threading import Event

import numpy as np
from scipy.special import huber, logsumexp

from detector.learn.perceptron import TARGETS, Descent, Perceptron, Scaler, gradients


def outputs_of(head, X, variant=0):
    return head.outputs(head.units(X), variant)


def random_head(rng):
    shapes = [each.shape for each in Perceptron.random(6, 5, 3, 2, rng).arrays]
    return Perceptron(*(rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes))


def slow_loss(weights, X, targets):
    hidden, hidden_bias, output, output_bias, variants = weights
    total = 0
    for x, target in zip(X, targets, strict=True):
        y = (
            np.maximum(x @ hidden + hidden_bias, 0) @ (output + variants[target["variant"]])
            + output_bias
        )
        total += target["weight"] * (np.logaddexp(0, y[0]) - target["object"] * y[0])
        total += target["boxed"] * huber(0.5, y[1:5] - target["box"]).sum()
        total += logsumexp(y[5:]) - y[5 + target["label"]] if target["label"] >= 0 else 0
    return total / len(X)


def test_gradients_equal_differences_of_the_loss(rng):
    weights, X = [each.astype(float) for each in random_head(rng).arrays], rng.normal(size=(9, 6))
    targets = np.zeros(9, TARGETS)
    for name in ("object", "weight", "box", "boxed"):
        targets[name] = rng.random(targets[name].shape)
    targets["label"], targets["variant"] = rng.integers(-1, 3, 9), rng.integers(2, size=9)
    base = slow_loss(weights, X, targets)
    for array, slope in zip(weights, gradients(weights, X, targets), strict=True):
        for place in np.ndindex(array.shape):
            array[place] += 1e-6
            assert abs((slow_loss(weights, X, targets) - base) / 1e-6 - slope[place]) < 1e-4
            array[place] -= 1e-6


def test_a_mean_of_perceptrons_gives_the_mean_of_their_outputs(rng):
    heads, X = [random_head(rng) for _ in range(3)], rng.normal(size=(4, 6))
    expected = np.mean([outputs_of(head, X, 1) for head in heads], axis=0)
    np.testing.assert_allclose(outputs_of(Perceptron.mean_of(heads), X, 1), expected, atol=1e-5)


def test_descent_learns_classes_that_swap_between_variants(rng):
    X, targets = rng.normal(40, 9, (2000, 6)).astype(np.float32), np.zeros(2000, TARGETS)
    targets["variant"] = rng.integers(2, size=2000)
    targets["label"] = (X[:, 0] > 40) ^ targets["variant"]
    scaler, start = Scaler.of(X), Perceptron.random(6, 16, 2, 2, rng)
    fitted = Descent(400, 0.02, 0.1, 0.1)(start, scaler(X), targets, np.arange(2000), rng, Event())
    for variant in (0, 1):
        guesses = outputs_of(scaler.folded_into(fitted), X, variant)[:, 5:].argmax(axis=1)
        assert (guesses == (X[:, 0] > 40) ^ variant).mean() > 0.95
