"""Reading still images as a viewer shows them, and writing them."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from detector.core.arrays import Array, Pixels
from detector.core.errors import DetectError
from detector.core.files import write_whole
from detector.media import depth
from detector.media.image_files import (
    blaming,
    deep_colour,
    image_in,
    loaded,
    open_image,
    require_within_limit,
)

ImageLike = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | Array
)

_BAND_PIXELS = 8_000_000
_MAX_FLOAT = 1.1  # an array of floats may overshoot 1 a little


@dataclass(frozen=True, eq=False)
class Picture:
    """The pixels to scan, and what else a copy needs to look like the original."""

    pixels: Pixels
    rgba: Pixels | None = None
    """The pixels with alpha, if any of them is transparent."""
    profile: bytes | None = None
    """The ICC profile of `pixels`."""

    def redrawn(self, drawn: Pixels) -> Pixels:
        """Return `drawn` with the original transparency wherever nothing was drawn."""
        if self.rgba is None:
            return drawn
        rgba, changed = self.rgba.copy(), (drawn != self.pixels).any(axis=2)
        rgba[rgba[:, :, 3] == 0, :3] = depth.BACKDROP  # what was erased is not carried along
        rgba[changed, :3], rgba[changed, 3] = drawn[changed], 255
        return rgba


def image_size(path: Path) -> tuple[int, int]:
    """Read the upright width and height from the header alone."""
    with open_image(path) as image:
        return image.size[::-1] if _is_turned(image) and image.format != "TIFF" else image.size


def is_stored_turned(path: Path) -> bool:
    """Tell whether an image is stored a quarter turn from the way it is shown."""
    with open_image(path) as image:
        return _is_turned(image) or image.info.get("original_orientation") in (5, 6, 7, 8)


def _orientation(image: Image.Image) -> int | None:
    with suppress(Exception):  # a viewer shows a photo whose EXIF is damaged
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's override decodes
    return None


def _is_turned(image: Image.Image) -> bool:
    return _orientation(image) in (5, 6, 7, 8)


def read_image(path: Path, upsampling: float = 1.0) -> Pixels:
    """Read upright RGB pixels. The size limit allows for a later enlargement by `upsampling`."""
    with open_image(path) as image:
        return decode(image, path, upsampling).pixels


def read_preview(path: Path, side: int) -> Pixels:
    """Read as `read_image` does, but let a JPEG be decoded smaller, down to `side` pixels."""
    with open_image(path) as image:
        image.draft("RGB", (side, side))
        return decode(image, path).pixels


def decode(image: Image.Image, name: object, upsampling: float = 1.0) -> Picture:
    """Decode the current page of an open image, without changing the image."""
    require_within_limit(*image.size, str(name))
    width, height = image.width * upsampling, image.height * upsampling
    require_within_limit(width, height, f"{name}, upsampled for this --min-size,")
    array = deep_colour(image)
    if array is None:
        image = _in_rgb(loaded(image))
        array = _samples(image)
    turn = None if image.format == "TIFF" else _orientation(image)  # its decoders have turned it
    return _picture(_upright(array, turn), _rgb_profile(image))


def _rgb_profile(image: Image.Image) -> bytes | None:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and profile[16:20] == b"RGB " else None


def _upright(array: Array, orientation: int | None) -> Array:
    if orientation is None or orientation not in range(2, 9):
        return array
    flip_x, flip_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    return reoriented(array, orientation >= 5, flip_x, flip_y)


def reoriented(array: Array, transpose: bool, flip_x: bool, flip_y: bool) -> Array:
    """Transpose and then flip an array. This covers all eight EXIF orientations."""
    import cv2

    if array.dtype != np.uint8:
        array = array.swapaxes(0, 1) if transpose else array
        return array[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
    array = cv2.transpose(array) if transpose else array
    return cv2.flip(array, -1 if flip_x and flip_y else int(flip_x)) if flip_x or flip_y else array


def _in_rgb(image: Image.Image) -> Image.Image:
    """Convert an image to RGB or RGBA, unless it is grey of over 8 bits."""
    if image.mode.startswith(("I", "F")):
        return image
    if image.has_transparency_data:
        return image if image.mode == "RGBA" else image.convert("RGBA")
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            profiles = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
            if shown := ImageCms.profileToProfile(image, *profiles, outputMode="RGB"):
                shown.info = {**image.info, "icc_profile": None}
                return shown
    return image if image.mode == "RGB" else image.convert("RGB")


def _samples(image: Image.Image) -> Array:
    rows = max(_BAND_PIXELS // max(image.width, 1), 1)
    if image.height <= rows or image.mode != "RGB":
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):  # in one go, Pillow makes two more whole copies
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.asarray(band)
    return pixels


def _picture(array: Array, profile: bytes | None = None) -> Picture:
    """Make a picture from a grey or RGB array of any depth, with or without alpha."""
    array = array[:, :, None] if array.ndim == 2 else array
    colours = 3 if array.shape[2] >= 3 else 1
    rgb = depth.to_bytes(array[:, :, :colours])
    rgb = rgb if colours == 3 else rgb.repeat(3, axis=2)
    has_alpha = array.shape[2] > colours
    if has_alpha and (alpha := depth.opacity(array[:, :, -1])).min(initial=255) < 255:
        rgba = np.dstack([rgb, alpha])
        return Picture(depth.flattened(rgba), rgba, profile)
    return Picture(np.ascontiguousarray(rgb), None, profile)


def to_pixels(image: ImageLike, upsampling: float = 1.0, bgr: bool = False) -> Pixels:
    """Convert a path, bytes, a binary file, a PIL image or an array to contiguous RGB bytes.

    An array may be grey, RGB or RGBA. `bgr` says that it has OpenCV's order of colours.
    """
    if isinstance(image, np.ndarray):
        pixels = _picture(_checked(np.asarray(image))).pixels
        return swapped(pixels) if bgr else pixels
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), upsampling)
    with blaming("The image"):
        if not isinstance(image, Image.Image):
            image = image_in(io.BytesIO(_content(image)), "The image")
        return decode(image, "The image", upsampling).pixels


def _content(file: object) -> bytes | bytearray | memoryview:
    """Read all of a file, wherever an earlier reader has left its position."""
    if isinstance(file, io.TextIOBase):
        raise DetectError("The image's file is open as text. Open it with 'rb'.")
    if hasattr(file, "read"):
        if hasattr(file, "seek") and getattr(file, "seekable", bool)():
            file.seek(0)
        file = file.read()
    if not isinstance(file, bytes | bytearray | memoryview):
        raise DetectError(
            f"Expected a path, bytes, a file, a PIL image or an array, not {type(file).__name__}."
        )
    return file


def swapped(pixels: Pixels) -> Pixels:
    """Convert RGB to BGR, or the reverse."""
    import cv2

    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), np.uint8) if pixels.size else pixels


def _checked(array: Array) -> Array:
    if array.ndim != 2 and not (array.ndim == 3 and 1 <= array.shape[2] <= 4):
        raise DetectError(
            f"An image array must be (height, width) or (height, width, 3 or 4), not {array.shape}."
        )
    require_within_limit(array.shape[1], array.shape[0], "The image")
    floats = array.dtype.kind == "f"
    if floats and not np.isfinite(array).all():
        raise DetectError("The image holds NaN or infinity.")
    if array.dtype.kind not in "buif" or (floats and np.abs(array).max(initial=0) > _MAX_FLOAT):
        raise DetectError(
            f"Cannot read a {array.dtype} array as an image: give uint8, or floats from 0 to 1."
        )
    padded = array.ndim == 3 and array.shape[2] == 4 and not array[:, :, 3].any()
    return array[:, :, :3] if padded else array  # a screen grab's fourth byte is no alpha


def encode_image(
    pixels: Array, suffix: str, quality: int = 92, profile: bytes | None = None
) -> bytes:
    """Encode pixels as JPEG or PNG, with no metadata other than the colour profile."""
    file, kind = io.BytesIO(), "JPEG" if suffix.lower() in (".jpg", ".jpeg") else "PNG"
    Image.fromarray(pixels).save(file, kind, quality=quality, compress_level=3, icc_profile=profile)
    return file.getvalue()


def write_image(path: Path, pixels: Array) -> None:
    write_whole(path, encode_image(pixels, path.suffix))
