"""Where a photo was taken: reading that from EXIF, and measuring guesses (Hays and Efros, 2008)."""

from pathlib import Path

import numpy as np
from PIL.ExifTags import GPS, IFD

from detector.core.arrays import Array
from detector.media.image_files import open_image

EARTH_KM = 6371.0
BANDWIDTH_KM = 200.0


def read_position(path: Path) -> tuple[float, float] | None:
    """Latitude and longitude in degrees, or None if the tags are absent or make no sense."""
    with open_image(path) as image:
        tags = image.getexif().get_ifd(IFD.GPSInfo)
    try:
        latitude = _degrees(tags[GPS.GPSLatitude], tags[GPS.GPSLatitudeRef], "S")
        longitude = _degrees(tags[GPS.GPSLongitude], tags[GPS.GPSLongitudeRef], "W")
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    fixed = (latitude, longitude) != (0, 0)  # what cameras write when they have no fix
    return (
        (latitude, longitude) if fixed and abs(latitude) <= 90 and abs(longitude) <= 180 else None
    )


def _degrees(parts: tuple[float, ...], side: str, negative: str) -> float:
    angle = sum(float(part) / 60**n for n, part in enumerate(parts))
    return float(-angle if side.upper().startswith(negative) else angle)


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
