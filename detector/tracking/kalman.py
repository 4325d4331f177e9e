"""A constant-velocity Kalman filter on each of a box's centre and log sides, for many boxes.

Time is in seconds, and the centre's variances are in units of the box's longer side, so one set of
constants serves every frame rate and size. A measurement is x, y, log width and log height. A state
is (5, 4): the value, rate, value's variance, covariance and rate's variance of each of those.
"""

import numpy as np

from detector.core.arrays import Array, Boxes

# Larger variances tolerate wilder motion, but confuse neighbours more easily.
BOX_NOISE = np.array([0.021, 0.021, 0.1, 0.033]) ** 2  # The measurement noise.
DRIFT = np.array([0.35, 0.12, 0.07, 0.07]) ** 2  # The process noise of a rate, per second.
ANY_RATE = np.array([0.8, 0.4, 0.2, 0.2]) ** 2  # The prior variance of an unknown rate.
# The prior variance of the move between two frames, however close in time they are.
ANY_STEP = np.array([0.2, 0.15, 0, 0]) ** 2
TAILS = 4.0  # Student's t has these degrees of freedom, because objects swerve and boxes jump.
RATE_SECONDS = 0.5  # The time constant of a fitted rate. A longer one is steadier, but lags.


def measured(boxes: Boxes) -> Array:
    """Turn boxes into measurements: the centre's x and y, log width and log height."""
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sides)])


def started(measurements: Array) -> Array:
    """Return the states of objects seen once. A rate's variance of 0 stands for an unknown one."""
    states = np.zeros((len(measurements), 5, 4))
    states[:, 0], states[:, 2] = measurements, BOX_NOISE
    return states


def fitted(ages: Array, measurements: Array) -> Array:
    """Return the state of an object from measurements that are `ages` seconds old.

    It fits a weighted line, whose slope shrinks towards 0 as far as the data leave it uncertain.
    """
    weights = np.exp(-ages / RATE_SECONDS)
    weights /= weights.sum()
    age, mean = weights @ ages, weights @ measurements
    variance = 1 / (1 / ANY_RATE + weights @ (ages - age) ** 2 / BOX_NOISE)
    rate = variance * ((weights * (age - ages)) @ measurements) / BOX_NOISE
    rate_variance = variance + DRIFT * RATE_SECONDS / 2
    return np.array([mean + rate * age, rate, BOX_NOISE, np.zeros(4), rate_variance])


def predicted(states: Array, seconds: Array) -> Array:
    """Predict the states `seconds` later. `seconds` broadcasts against (..., 4)."""
    value, rate, variance, cross, rate_variance = (states[..., k, :] for k in range(5))
    unknown = np.maximum(ANY_RATE, ANY_STEP / np.maximum(seconds, 1e-3) ** 2)
    rate_variance, drift = np.where(rate_variance > 0, rate_variance, unknown), DRIFT * seconds
    ahead = np.empty((*rate_variance.shape[:-1], 5, 4))
    ahead[..., 0, :], ahead[..., 1, :] = value + rate * seconds, rate
    ahead[..., 2, :] = variance + seconds * (2 * cross + seconds * (rate_variance + drift / 3))
    ahead[..., 3, :] = cross + seconds * (rate_variance + drift / 2)
    ahead[..., 4, :] = rate_variance + drift
    return ahead


def updated(states: Array, measurements: Array, noise: Array) -> Array:
    """Correct predicted states with one measurement each, whose variance is `noise`."""
    gains = states[:, 2:4] / (states[:, 2] + noise)[:, None]
    after = states.copy()
    after[:, :2] += gains * (measurements - states[:, 0])[:, None]
    after[:, 2:4] *= 1 - gains[:, :1]
    after[:, 4] -= gains[:, 1] * states[:, 3]
    return after


def log_density(states: Array, measurements: Array, noise: Array) -> Array:
    """Return each measurement's log density under each state, less a constant. They broadcast."""
    innovation, total = measurements - states[..., 0, :], states[..., 2, :] + noise
    innovation[..., :2] /= np.exp(measurements[..., 2:].max(axis=-1, keepdims=True))
    distance = (innovation * innovation / total).sum(axis=-1)
    log_scale = np.log(total.prod(axis=-1)) / 2
    return np.asarray(-(TAILS + 4) / 2 * np.log1p(distance / TAILS) - log_scale)


def reach(states: Array, least: float, most_noise: Array) -> Array:
    """Return the gate: the x and y distance beyond which no state's `log_density` reaches `least`.

    The distance is in units of the measured box's longer side.
    """
    peaks = -np.log((states[:, 2] + BOX_NOISE).prod(axis=1)) / 2
    distances = TAILS * np.expm1((peaks - least).clip(0) * 2 / (TAILS + 4))
    return np.asarray(np.sqrt(distances[:, None] * (states[:, 2] + most_noise)[:, :2]).max(axis=0))
