"""Sequential minimal optimisation (SMO), which fits a kernel SVM to its Gram matrix.

Each step moves two coefficients, chosen as in libsvm (Fan, Chen and Lin, 2005). A model search
fits thousands of small SVMs, and this takes a fraction of that library's time for each.
"""

import numpy as np

from detector.core import simd
from detector.core.arrays import Array
from detector.core.jit import bare_kernel, helper
from detector.core.simd import LANES

TOLERANCE = 1e-3  # in margins: how far apart the biases that two examples call for may stay
STEPS_AT_ONCE = 10_000  # between which Python can see Ctrl-C
_NEVER = np.float32(-np.inf)


def solve_dual(gram: Array, positive: Array, costs: Array) -> tuple[Array, float]:
    """Return each example's dual coefficient (0 unless it is a support vector), and the bias."""
    gram, signs = np.ascontiguousarray(gram, np.float32), np.where(positive, 1.0, -1.0)
    low, high = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    coefficients, errors = np.zeros(len(gram)), signs.astype(np.float32)
    barred = np.where([high > 0, low < 0], np.float32(0), _NEVER)
    merits = np.full((len(gram) // LANES + 3) * LANES, _NEVER)
    problem = gram, gram.diagonal().copy(), low, high
    while not _improve(*problem, coefficients, errors, barred, merits):
        pass
    can_rise, can_fall = barred == 0
    if (can_rise & can_fall).any():
        return coefficients, float(errors[can_rise & can_fall].mean())
    return coefficients, float(errors[can_rise].max() + errors[can_fall].min()) / 2


@bare_kernel
def _improve(
    gram: Array,
    diagonal: Array,
    low: Array,
    high: Array,
    coefficients: Array,
    errors: Array,
    barred: Array,
    merits: Array,
) -> bool:
    """Take some steps, and return whether the solution is reached.

    `errors` are the labels less the scores without a bias. `barred` is -inf where a coefficient
    cannot rise (row 0) or fall (row 1), and otherwise 0.
    """
    count = len(gram)
    for _ in range(STEPS_AT_ONCE):
        for k in range(count):
            merits[k] = errors[k] + barred[0, k]
        i, violators = _best(merits), np.int32(0)
        top, own, row = merits[i], diagonal[i], gram[i]
        for k in range(count):
            gap = top - errors[k] + barred[1, k]
            violators = np.int32(violators + (gap > np.float32(TOLERANCE)))
            merits[k] = gap * abs(gap) / _curvature(own, diagonal[k], row[k])
        if not violators:
            return True
        j = _best(merits)
        rise, fall = high[i] - coefficients[i], coefficients[j] - low[j]
        step = min(
            min(rise, fall), np.float64(top - errors[j]) / _curvature(own, diagonal[j], row[j])
        )
        coefficients[i] = high[i] if step == rise else coefficients[i] + step
        coefficients[j] = low[j] if step == fall else coefficients[j] - step
        for k in (i, j):
            barred[0, k] = 0 if coefficients[k] < high[k] else -np.inf
            barred[1, k] = 0 if coefficients[k] > low[k] else -np.inf
        for k in range(count):
            errors[k] -= np.float32(step) * (row[k] - gram[j, k])
    return False


@helper
def _curvature(first: float, second: float, between: float) -> float:
    """Return two examples' squared distance in the kernel's space, kept above rounding errors."""
    distance, least = first + second - between - between, (first + second) * np.float32(1e-6)
    return (distance if distance > least else least) + np.float32(1e-12)  # type: ignore[return-value]


@helper
def _best(merits: Array) -> int:
    """Return the index of the greatest merit. `merits` ends in two vectors of scratch space."""
    end, best, places = len(merits) - 2 * LANES, simd.floats(-np.inf), simd.floats(0)
    for first in range(0, end, LANES):
        values = simd.load(merits, first)
        places = simd.where_less(best, values, simd.floats(first), places)
        best = simd.where_less(best, values, values, best)
    simd.store(merits, end, best)
    simd.store(merits, end + LANES, places)
    lane = end
    for other in range(end + 1, end + LANES):
        lane = other if merits[other] > merits[lane] else lane
    return np.intp(merits[lane + LANES]) + lane - end  # type: ignore[return-value]
