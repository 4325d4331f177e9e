"""Tests of boosting's kernels against slow reference versions."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from detector.learn import boosting
from tests.helpers import seeds


def values_of(X, pairs):
    padded = np.column_stack([X.astype(int), np.zeros(len(X), int)])
    return padded[:, pairs[:, 0]] - padded[:, pairs[:, 1]]


def purity(weights, positive):
    return (weights @ np.where(positive, 1, -1)) ** 2 / max(weights.sum(), 1e-9)


@given(seeds, st.integers(1, 3), st.integers(1, 150))
@example(0, 2, 140)
def test_each_split_is_the_purest_and_each_example_reaches_its_leaf(seed, depth, count):
    rng, size = np.random.default_rng(seed), 2**depth - 1
    X, rows = rng.integers(0, 256, (200, 6), np.uint8), rng.permutation(200)[:count]
    by_feature = np.empty((6, count), np.uint8)
    boosting._transpose(X, rows, by_feature)
    assert np.array_equal(by_feature, X[rows].T)

    offered = np.int32([[0, -1], [1, -1], [2, 3], [5, 4]])
    values, shifts = values_of(X[rows], offered), np.where(offered[:, 1] < 0, 0, 128)
    binned = np.empty((4, count), np.uint8)
    boosting._bin(by_feature, offered, np.arange(count), binned)
    assert np.array_equal(binned.T, (values + shifts).clip(0, 255) // 4)

    weights, positive = rng.random(count, np.float32), rng.random(count) < 0.4
    weights /= weights.sum()
    features, thresholds = np.zeros((size, 2), np.int32), np.zeros(size, np.int16)
    boosting._grow(binned, offered, weights, positive, features, thresholds)
    node = np.zeros(count, int)
    for n in range(size):
        here = node == n

        def gain(right, here=here):
            return sum(
                purity(weights[side], positive[side]) for side in (here & right, here & ~right)
            )

        best = max(
            gain(values[:, f] + shifts[f] >= cut) for f in range(4) for cut in range(4, 256, 4)
        )
        right = values_of(X[rows], features[[n]])[:, 0] >= thresholds[n]
        assert gain(right) > best - 1e-3
        node[here] = 2 * n + 1 + right[here]
    assert boosting._leaves_of(by_feature, features, thresholds).tolist() == (node - size).tolist()


@pytest.mark.slow
def test_kernels_that_were_just_compiled_give_the_trees_of_cached_ones(tmp_path):
    program = (
        "import numpy as np; from detector.learn.boosting import Boosting\n"
        "X = np.random.default_rng(0).integers(9, size=(300, 64), dtype=np.uint8)\n"
        "X[:100, :9] += 3\n"
        "rows = np.arange(300)\n"
        "print(Boosting().boost(X, rows < 100, rows, (4, 4, 4), 200, 0).features.tolist())"
    )
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=variables) for _ in range(2)
    )
    assert first == second
