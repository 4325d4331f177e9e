"""Where a photo was taken, from its EXIF."""

from pathlib import Path

from PIL.ExifTags import GPS, IFD

from detector.media.image_files import open_image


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
