"""Still images in and out, as a viewer shows them."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from detector.core.arrays import Array, Pixels
from detector.core.errors import DetectError

ImageLike = str | os.PathLike[str] | Image.Image | Array

MAX_PIXELS = 200_000_000
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)


def require_within_limit(width: float, height: float, what: str) -> None:
    """Refuse an image, or an upsampled copy, of over `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise DetectError(
            f"{what} is {width:.0f}x{height:.0f}, over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels."
        )


def image_size(path: Path) -> tuple[int, int]:
    """Upright width and height, from the header alone."""
    with Image.open(path) as image:
        turned = image.getexif().get(0x0112) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def read_image(path: Path) -> Pixels:
    """The upright RGB pixels of a file."""
    try:
        with Image.open(path) as image:
            return to_pixels(image)
    except OSError as error:
        raise DetectError(f"{path}: not a readable image ({error}).") from error


def to_pixels(image: ImageLike) -> Pixels:
    """A path, PIL image or array as contiguous RGB bytes."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    return np.ascontiguousarray(image)
