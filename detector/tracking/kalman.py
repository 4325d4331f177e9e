"""A constant-velocity Kalman filter on each of a box's centre and log sides, for many boxes.

Time is in seconds, so one set of figures serves every frame rate. Variances of the centre are in
the box's longer side, so it serves every size. A state is (5, 4): value, rate, the value's
variance, their covariance and the rate's variance, for x, y, log width and log height.
"""

import numpy as np

from detector.core.arrays import Array, Boxes

BOX_NOISE = np.array([0.025, 0.025, 0.12, 0.04]) ** 2
DRIFT = np.array([0.35, 0.12, 0.07, 0.07]) ** 2  # of a rate, in a second
ANY_RATE = np.array([0.8, 0.4, 0.2, 0.2]) ** 2
ANY_STEP = np.array([0.2, 0.15, 0, 0]) ** 2  # from one frame to the next, however soon that comes
TAILS = 4.0  # degrees of freedom of Student's t: objects swerve, and boxes jump
RATE_SECONDS = 0.5  # how far back a fitted rate looks


def measured(boxes: Boxes) -> Array:
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sides)])


def started(places: Array) -> Array:
    """The states of objects seen once. A rate's variance of 0 stands for an unknown one."""
    states = np.zeros((len(places), 5, 4))
    states[:, 0], states[:, 2] = places, BOX_NOISE
    return states


def fitted(ages: Array, places: Array) -> Array:
    """The state of an object that was at these places so many seconds ago: a weighted line
    through them, whose slope shrinks to 0 as far as they leave it open."""
    weights = np.exp(-ages / RATE_SECONDS)
    weights /= weights.sum()
    age, place = weights @ ages, weights @ places
    variance = 1 / (1 / ANY_RATE + weights @ (ages - age) ** 2 / BOX_NOISE)
    rate = variance * ((weights * (age - ages)) @ places) / BOX_NOISE
    return np.array(
        [place + rate * age, rate, BOX_NOISE, np.zeros(4), variance + DRIFT * RATE_SECONDS / 2]
    )


def predicted(states: Array, seconds: Array) -> Array:
    """`seconds` broadcasts against (..., 4)."""
    value, rate, variance, both, rate_variance = (states[..., k, :] for k in range(5))
    unknown = np.maximum(ANY_RATE, ANY_STEP / np.maximum(seconds, 1e-3) ** 2)
    rate_variance, drift = np.where(rate_variance > 0, rate_variance, unknown), DRIFT * seconds
    ahead = np.empty((*rate_variance.shape[:-1], 5, 4))
    ahead[..., 0, :], ahead[..., 1, :] = value + rate * seconds, rate
    ahead[..., 2, :] = variance + seconds * (2 * both + seconds * (rate_variance + drift / 3))
    ahead[..., 3, :] = both + seconds * (rate_variance + drift / 2)
    ahead[..., 4, :] = rate_variance + drift
    return ahead


def updated(states: Array, places: Array, noise: Array) -> Array:
    gains = states[:, 2:4] / (states[:, 2] + noise)[:, None]
    after = states.copy()
    after[:, :2] += gains * (places - states[:, 0])[:, None]
    after[:, 2:4] *= 1 - gains[:, :1]
    after[:, 4] -= gains[:, 1] * states[:, 3]
    return after


def log_density(states: Array, places: Array, noise: Array) -> Array:
    """Of finding each object at each place, less a constant. The arguments broadcast."""
    surprise, total = places - states[..., 0, :], states[..., 2, :] + noise
    surprise[..., :2] /= np.exp(places[..., 2:].max(axis=-1, keepdims=True))
    distance = (surprise * surprise / total).sum(axis=-1)
    return np.asarray(
        -(TAILS + 4) / 2 * np.log1p(distance / TAILS) - np.log(total.prod(axis=-1)) / 2
    )


def reach(states: Array, least: float, most_noise: Array) -> Array:
    """The x and y distance, in a box's longer sides, beyond which the `log_density` of that box is
    under `least` for all these states."""
    peaks = -np.log((states[:, 2] + BOX_NOISE).prod(axis=1)) / 2
    distances = TAILS * np.expm1((peaks - least).clip(0) * 2 / (TAILS + 4))
    return np.asarray(np.sqrt(distances[:, None] * (states[:, 2] + most_noise)[:, :2]).max(axis=0))
