import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from detector.learn.kernels import Kernel
from detector.learn.smo import solve_dual
from tests.helpers import seeds


@given(
    seeds,
    st.integers(2, 150),
    st.sampled_from(["linear", "poly", "rbf", "intersection"]),
    st.sampled_from([0.01, 1, 100]),
)
def test_the_solution_is_libsvms(seed, count, name, C):
    rng = np.random.default_rng(seed)
    X, positive = rng.random((count, 6), np.float32), np.arange(count) % 3 == 0
    X[positive, 0] += 0.3
    X[count // 2 + 1 :: 5] = X[0]  # copies, of both classes
    kernel, costs = Kernel.scaled_to(X, name), C * rng.uniform(0.5, 2, count)
    gram = kernel(X - kernel.centre_of(X), X - kernel.centre_of(X))
    peer = SVC(kernel="precomputed", tol=1e-4).fit(gram, positive, sample_weight=costs)
    theirs, signs = np.zeros(count), np.where(positive, 1, -1)
    theirs[peer.support_] = peer.dual_coef_[0]
    ours, bias = solve_dual(gram, positive, costs)

    def objective(coefficients):
        return coefficients @ signs - coefficients @ gram @ coefficients / 2

    assert ((ours * signs >= 0) & (ours * signs <= costs * (1 + 1e-9))).all()
    assert ours.sum() == pytest.approx(0, abs=1e-6)
    assert objective(ours) == pytest.approx(objective(theirs), rel=1e-3)
    margins = signs * (gram @ ours + bias)
    assert (margins[ours * signs < costs] > 0.99).all() and (margins[ours != 0] < 1.01).all()


def test_examples_that_are_all_alike_score_zero():
    coefficients, bias = solve_dual(np.zeros((6, 6)), np.arange(6) < 3, np.ones(6))
    assert coefficients.tolist() == [1, 1, 1, -1, -1, -1] and bias == 0
