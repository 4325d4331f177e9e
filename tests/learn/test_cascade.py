from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detector.core.parallel import open_workers
from detector.learn.boosting import Boosting
from detector.learn.cascade import LEAF_UNIT, Cascade
from detector.models.sliding.windows import whole_windows
from tests.helpers import seeds


def random_cascade(rng, features, depth, trees=30):
    size = 2**depth - 1
    pairs = rng.integers(0, features, (trees, size, 2), np.int32)
    pairs[:, :, 1][rng.random((trees, size)) < 0.4] = -1
    thresholds = rng.integers(-100, 200, (trees, size), np.int16)
    leaves = rng.integers(-3000, 3000, (trees, size + 1), np.int16)
    return Cascade(pairs, thresholds, leaves, rng.integers(-9000, -3000, trees, np.int32))


def running_sums(cascade, window):
    values, sums = [*window.tolist(), 0], [0]
    for features, thresholds, leaves in zip(
        cascade.features, cascade.thresholds, cascade.leaves, strict=True
    ):
        node = 0
        while node < len(thresholds):
            first, second = features[node]
            node = 2 * node + (1 if values[first] - values[second] < thresholds[node] else 2)
        sums.append(sums[-1] + int(leaves[node - len(thresholds)]))
    return np.array(sums[1:])


@given(
    seeds,
    st.integers(1, 5),
    st.integers(1, 80),
    st.sampled_from([1, 32]),
    st.sampled_from([2, 3]),
    st.sampled_from([3, 16, 19]),
)
def test_the_scan_equals_the_plain_sum_of_its_trees(seed, rows, cols, channels, depth, side):
    rng, window = np.random.default_rng(seed), (2, side)
    grid = rng.integers(0, 256, (rows, cols, channels), np.uint8)
    cascade = random_cascade(rng, 2 * side * channels, depth)
    cells, scores = cascade.without_rejection().scan(grid, window)
    windows = whole_windows(grid, cells, window)
    sums = np.array([running_sums(cascade, window) for window in windows]).reshape(-1, 30)
    assert len(set(map(tuple, cells))) == len(cells) == max(rows - 1, 0) * max(cols - side + 1, 0)
    assert scores.tolist() == (sums[:, -1] * LEAF_UNIT).tolist()
    assert scores.tolist() == cascade.decision(windows).tolist()
    passed = (sums >= cascade.reject_below).all(axis=1)
    kept_cells, kept_scores = cascade.scan(grid, window)
    assert kept_cells.tolist() == cells[passed].tolist()
    assert kept_scores.tolist() == scores[passed].tolist()


@given(seeds, st.sampled_from([1, 3, 6]))
def test_the_scan_is_exact_at_the_ends_of_a_byte(seed, depth):
    rng, ends = np.random.default_rng(seed), np.array([0, 1, 127, 128, 254, 255])
    grid = rng.choice(ends, (3, 50, 32)).astype(np.uint8)
    cascade = random_cascade(rng, 2 * 3 * 32, depth).without_rejection()
    edges = np.concatenate([ends, -ends, [256, 257, -256, 32767, -32768]]).astype(np.int16)
    cascade = replace(cascade, thresholds=rng.choice(edges, cascade.thresholds.shape))
    cells, scores = cascade.scan(grid, (2, 3))
    assert len(cells) == 2 * 48
    assert scores.tolist() == cascade.decision(whole_windows(grid, cells, (2, 3))).tolist()


def test_a_permuted_cascade_scores_permuted_windows_alike(rng):
    cascade, order = random_cascade(rng, 30, 3), rng.permutation(30)
    X = rng.integers(0, 256, (50, 30), np.uint8)
    assert np.array_equal(cascade.mirrored(order).decision(X[:, order]), cascade.decision(X))


def test_boosting_ends_when_its_workers_close(rng):
    X = rng.integers(0, 256, (400, 16), np.uint8)
    with open_workers(1) as workers:
        task = workers.executor.submit(
            Boosting().boost, X, X[:, 0] > 99, np.arange(400), (4, 4, 1), 16000, 0, workers.closing
        )
    assert isinstance(task.exception(), CancelledError)


def test_boosting_learns_a_rule_and_its_rejection_thresholds_spare_the_positives(rng):
    X = rng.integers(0, 256, (4000, 16), np.uint8)
    positive = (X[:, 5].astype(int) - X[:, 6] > 20) & (X[:, 9] > 100)
    boosting = replace(Boosting(), candidates=64, sample=1000, lost=0, slack=1)
    cascade = boosting.boost(X, positive, np.arange(3000), (4, 4, 1), trees=40, seed=0)
    assert ((cascade.decision(X[3000:]) > 0) == positive[3000:]).mean() > 0.97
    passed = np.array([(running_sums(cascade, x) >= cascade.reject_below).all() for x in X[:400]])
    assert passed[positive[:400]].all() and passed[~positive[:400]].mean() < 0.1
