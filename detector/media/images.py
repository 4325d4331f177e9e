"""Still images in and out, as a viewer shows them."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from detector.core.arrays import Array, Pixels
from detector.core.errors import DetectError
from detector.core.files import write_whole

ImageLike = str | os.PathLike[str] | Image.Image | Array

MAX_PIXELS = 200_000_000
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
_LIMIT = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")
_BAND_PIXELS = 8_000_000

# Pillow's own limit is under that of today's cameras. Ours is checked before decoding.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableError(DetectError):
    """One input cannot be used. A batch names it and goes on."""


def require_within_limit(width: float, height: float, what: str) -> None:
    """Refuse an image, or an upsampled copy, of over `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise UnreadableError(f"{what} is {width:.0f}x{height:.0f}, {_LIMIT}.")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The file with its header read. Whatever fails in the block is blamed on the file."""
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            require_within_limit(*image.size, str(path))
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableError(f"{path} is {_LIMIT}.") from error
    except UnidentifiedImageError as error:
        reason = "not an image that we can read" if path.stat().st_size else "the file is empty"
        raise UnreadableError(f"{path} is unreadable: {reason}.") from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UnreadableError(f"{path} is unreadable: {reason}.") from error


def image_size(path: Path) -> tuple[int, int]:
    """Upright width and height, from the header alone."""
    with open_image(path) as image:
        # PNG's own getexif decodes the pixels; Pillow has already turned a TIFF's size.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        return (image.height, image.width) if turned else image.size


def read_image(path: Path, upsampling: float = 1.0) -> Pixels:
    """The upright RGB pixels of a file that will be enlarged by `upsampling`."""
    with open_image(path) as image:
        width, height = image.width * upsampling, image.height * upsampling
        require_within_limit(width, height, f"{path}, upsampled for this --min-size,")
        return _decode(image)


def read_preview(path: Path, side: int) -> Pixels:
    """As `read_image`, but a JPEG may be decoded smaller, down to `side` pixels."""
    with open_image(path) as image:
        image.draft("RGB", (side, side))
        return _decode(image)


def _decode(image: Image.Image) -> Pixels:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return _from_pillow(image)


def encode_image(pixels: Array, suffix: str, quality: int = 92) -> bytes:
    """A JPEG or PNG file's bytes, with no metadata."""
    file, kind = io.BytesIO(), "JPEG" if suffix.lower() in (".jpg", ".jpeg") else "PNG"
    Image.fromarray(pixels).save(file, kind, quality=quality, compress_level=3)
    return file.getvalue()


def write_image(path: Path, pixels: Array) -> None:
    write_whole(path, encode_image(pixels, path.suffix))


def to_pixels(image: ImageLike, upsampling: float = 1.0) -> Pixels:
    """A path, PIL image or array (grey, RGB or RGBA) as contiguous RGB bytes."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), upsampling)
    if isinstance(image, Image.Image):
        require_within_limit(*image.size, "The image")
        return _from_pillow(ImageOps.exif_transpose(image))
    if not isinstance(image, np.ndarray):
        raise DetectError(f"Expected a path, a PIL image or an array, not {type(image).__name__}.")
    return _from_array(image)


def _from_pillow(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
        return _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
    if image.mode == "F":
        return _from_array(np.asarray(image))
    if image.mode != "RGB":
        image = image.convert("RGBA" if "transparency" in image.info else "RGB").convert("RGB")
    rows = max(_BAND_PIXELS // max(image.width, 1), 1)
    if image.height <= rows:
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):  # in one go, Pillow makes two more whole copies
        pixels[top : top + rows] = np.asarray(
            image.crop((0, top, image.width, min(top + rows, image.height)))
        )
    return pixels


def _from_array(array: Array) -> Pixels:
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise DetectError(
            f"An image array must be (height, width) or (height, width, 3 or 4), not {array.shape}."
        )
    require_within_limit(array.shape[1], array.shape[0], "The image")
    array = array[:, :, :3] if array.shape[2] >= 3 else array[:, :, :1]
    if array.dtype != np.uint8:
        array = _to_bytes(array)
    return np.ascontiguousarray(array if array.shape[2] == 3 else array.repeat(3, axis=2))


def _to_bytes(array: Array) -> Pixels:
    from skimage.util import img_as_ubyte

    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise DetectError("The image holds NaN or infinity.")
    if array.dtype == np.uint16:  # scikit-image leaves a dark 16-bit image unscaled
        return np.asarray(array >> 8, np.uint8)
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(img_as_ubyte(array))
    except ValueError as error:
        raise DetectError(
            f"Cannot read a {array.dtype} array as an image: give uint8, or floats from 0 to 1."
        ) from error
