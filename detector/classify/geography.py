"""Geolocation after Hays and Efros (2008): positions from EXIF, distances and mean shift."""

from pathlib import Path

import numpy as np
from PIL.ExifTags import GPS, IFD

from detector.core.arrays import Array
from detector.media.image_files import open_image

EARTH_KM = 6371.0
BANDWIDTH_KM = 200.0  # A wider mean-shift kernel pools more photos, but blurs nearby towns.


def read_position(path: Path) -> tuple[float, float] | None:
    """Return latitude and longitude in degrees, or None if the tags are absent or invalid."""
    with open_image(path) as image:
        tags = image.getexif().get_ifd(IFD.GPSInfo)
    try:
        latitude = _degrees(tags[GPS.GPSLatitude], tags[GPS.GPSLatitudeRef], "S")
        longitude = _degrees(tags[GPS.GPSLongitude], tags[GPS.GPSLongitudeRef], "W")
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    has_fix = (latitude, longitude) != (0, 0)  # cameras write zeros when they have no GPS fix
    in_range = abs(latitude) <= 90 and abs(longitude) <= 180
    return (latitude, longitude) if has_fix and in_range else None


def _degrees(parts: tuple[float, ...], side: str, negative: str) -> float:
    angle = sum(float(part) / 60**n for n, part in enumerate(parts))
    return float(-angle if side.upper().startswith(negative) else angle)


def _vectors(positions: Array) -> Array:
    """Turn rows of latitude and longitude into unit vectors from the Earth's centre."""
    latitude, longitude = np.radians(positions).T
    x, y = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude)
    return np.stack([x, y, np.sin(latitude)], -1)


def kilometres(a: Array, b: Array) -> Array:
    """Return the great-circle distance between rows of latitude and longitude."""
    chord = np.linalg.norm(_vectors(a) - _vectors(b), axis=-1)
    return np.asarray(2 * EARTH_KM * np.arcsin((chord / 2).clip(0, 1)))


def mode(positions: Array) -> Array:
    """Return the mode of the positions, by mean shift from the densest (the first, in a tie)."""
    points = _vectors(positions)

    def weights(centre: Array) -> Array:
        return np.asarray(np.exp((centre @ points.T - 1) * (EARTH_KM / BANDWIDTH_KM) ** 2))

    centre = points[weights(points).sum(axis=1).round(6).argmax()]
    for _ in range(30):
        centre = weights(centre) @ points
        centre /= np.linalg.norm(centre)
    return np.degrees([np.arcsin(centre[2].clip(-1, 1)), np.arctan2(centre[1], centre[0])])
