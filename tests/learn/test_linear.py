import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC

import detector
from detector.learn.calibration import fit_platt, sigmoid
from detector.learn.linear import Linear
from detector.learn.svm import BIAS_FEATURE, fit_linear
from detector.models.sliding.windows import whole_windows
from tests.helpers import DETECT, records, seeds


def problem(rng):
    y = np.where(rng.random(1500) < 0.3, 1, -1)
    return (rng.random((1500, 60)) + 0.1 * y[:, None] * rng.random(60)).astype(np.float32), y


@pytest.mark.parametrize("C", [0.003, 0.1, 1])
def test_the_objective_is_within_a_percent_of_scikit_learn(rng, C):
    X, y = problem(rng)

    def objective(w, b):
        return (w @ w + (b / BIAS_FEATURE) ** 2) / 2 + C * np.maximum(0, 1 - y * (X @ w + b)).sum()

    peer = LinearSVC(C=C, loss="hinge", intercept_scaling=BIAS_FEATURE, max_iter=10**6).fit(X, y)
    ours = fit_linear(X, y, np.full(len(y), C))
    assert objective(ours.weights, ours.bias) == pytest.approx(
        objective(peer.coef_[0], peer.intercept_[0]), rel=0.01
    )


def test_a_warm_start_with_some_costs_at_zero_equals_training_without_those(rng):
    (X, y), alpha, part = problem(rng), np.zeros(1500), np.arange(1500) < 700
    fit_linear(X, y, np.full(1500, 0.05), alpha)
    warm, cold = (
        fit_linear(X, y, part * 0.05, alpha),
        fit_linear(X[part], y[part], np.full(700, 0.05)),
    )
    assert np.abs(warm.decision(X) - cold.decision(X)).mean() < 0.05
    assert not alpha[~part].any()


@given(seeds, st.integers(1, 9), st.integers(1, 20), st.sampled_from([32, 36]))
def test_scan_score_equals_classifier_on_the_same_window(seed, rows, cols, channels):
    rng = np.random.default_rng(seed)
    grid = rng.random((rows, cols, channels), np.float32)
    linear = Linear(rng.standard_normal(6 * channels, np.float32), 0.5).without_rejection()
    cells, scores = linear.scan(grid, (2, 3))
    assert len(cells) == max(rows - 1, 0) * max(cols - 2, 0)
    np.testing.assert_allclose(
        scores, linear.decision(whole_windows(grid, cells, (2, 3))), atol=1e-4
    )


def test_platt_scaling_recovers_the_true_curve(rng):
    scores = rng.normal(size=20000)
    right = rng.random(20000) < sigmoid(2.5 * scores - 1)
    assert fit_platt(scores, right, (1, 0)) == pytest.approx((2.5, -1), abs=0.1)


@pytest.mark.parametrize("name", ["person-hog", "face-hog", "person-opencv"])
def test_the_scan_in_bytes_loses_no_window_over_the_rejection_threshold(astronaut, name):
    model = detector.load(name)
    grid = model.pyramid.extractor(astronaut)
    for template in model.templates:
        every = template.first.without_rejection().score_map(grid, template.window.size)
        reject_below = np.median(every)
        kept = replace(template.first, reject_below=reject_below, gate=None).score_map(
            grid, template.window.size
        )
        assert np.array_equal(kept[every > reject_below + 1e-6], every[every > reject_below + 1e-6])
        assert (kept[every < reject_below - 1e-6] == -np.inf).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_do_not_overflow(sign):
    grid, weights = np.ones((20, 29, 32), np.float32), np.full(20 * 20 * 32, sign, np.float32)
    assert len(Linear(weights, 0, sign * len(weights) - 1).scan(grid, (20, 20))[0]) == 10


@pytest.mark.slow
def test_the_scan_is_the_same_on_a_cpu_without_avx2(example, tmp_path, detect):
    words = ["run", example / "photo.jpg", "-m", "face-hog", "--threshold", "0", "--json", "-"]
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    text = subprocess.check_output([*DETECT, *words], env=os.environ | plain, text=True)
    ours, theirs = (records(t)[0]["detections"] for t in (detect(*words).stdout, text))
    assert [d["score"] for d in theirs] == pytest.approx([d["score"] for d in ours], abs=1e-3)


@given(seeds, st.sampled_from([32, 36]))
def test_a_gate_drops_the_windows_that_it_rejects_and_no_others(seed, channels):
    rng = np.random.default_rng(seed)
    grid, size = rng.random((6, 21, channels), np.float32) / 2, (2, 3)
    ours, gate = (Linear(rng.standard_normal(6 * channels, np.float32), 0, -np.inf) for _ in "ab")
    rough, reject_below = gate.score_map(grid, size), np.median(gate.score_map(grid, size))
    gated = replace(ours, gate=replace(gate, reject_below=reject_below)).score_map(grid, size)
    passed = rough > reject_below + 0.5
    assert np.array_equal(gated[passed], ours.score_map(grid, size)[passed]) and passed.any()
    assert (gated[rough < reject_below - 0.5] == -np.inf).all()
