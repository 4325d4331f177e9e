"""Positions on the globe, for guessing where a photo was taken (Hays and Efros, 2008)."""

import numpy as np

from detector.core.arrays import Array

EARTH_KM = 6371.0
BANDWIDTH_KM = 200.0


def _vectors(positions: Array) -> Array:
    latitude, longitude = np.radians(positions).T
    return np.stack(
        [
            np.cos(latitude) * np.cos(longitude),
            np.cos(latitude) * np.sin(longitude),
            np.sin(latitude),
        ],
        -1,
    )


def kilometres(a: Array, b: Array) -> Array:
    """Along the surface, between rows of latitude and longitude."""
    chord = np.linalg.norm(_vectors(a) - _vectors(b), axis=-1)
    return np.asarray(2 * EARTH_KM * np.arcsin((chord / 2).clip(0, 1)))


def mode(positions: Array) -> Array:
    """The densest place, by mean shift from the densest position. A tie goes to the first."""
    points = _vectors(positions)

    def weights(place: Array) -> Array:
        return np.asarray(np.exp((place @ points.T - 1) * (EARTH_KM / BANDWIDTH_KM) ** 2))

    place = points[weights(points).sum(axis=1).round(6).argmax()]
    for _ in range(30):
        place = weights(place) @ points
        place /= np.linalg.norm(place)
    return np.degrees([np.arcsin(place[2].clip(-1, 1)), np.arctan2(place[1], place[0])])
