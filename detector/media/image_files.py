"""Opening an image file, whatever its suffix says, and decoding what Pillow alone cannot."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from PIL import Image, ImageFile

from detector.core.arrays import Array
from detector.core.errors import DetectError, ItemError

MAX_PIXELS = 200_000_000
IMAGE_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .heic .heif .hif .j2k .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png "  # noqa: SIM905
    ".pnm .ppm .tif .tiff .webp".split()
)
FOREIGN_SUFFIXES = frozenset(
    ".3fr .ai .arw .braw .cr2 .cr3 .crw .dcm .dds .dng .eps .erf .exr .fits .hdr .ico .iiq .jxl "  # noqa: SIM905
    ".jxr .nef .nrw .orf .pcx .pef .psb .psd .qoi .r3d .raf .raw .rw2 .rwl .sr2 .srf .srw .svg "
    ".tga .x3f .xcf".split()
)
"""Picture formats that we cannot read. A camera's raw file would open as its thumbnail."""

# The classes are used directly. `Image.open` goes by the process's own limit and openers.
_READERS = {
    rb"\xff\xd8\xff": "PIL.JpegImagePlugin.JpegImageFile",
    rb"\x89PNG": "PIL.PngImagePlugin.PngImageFile",
    rb"GIF8[79]a": "PIL.GifImagePlugin.GifImageFile",
    rb"BM.{12}[\x0c-\x7c]\0\0\0": "PIL.BmpImagePlugin.BmpImageFile",
    rb"P[1-6f]\s+[#\d]": "PIL.PpmImagePlugin.PpmImageFile",
    rb"II[*+]\0|MM\0[*+]": "PIL.TiffImagePlugin.TiffImageFile",
    rb"RIFF.{4}WEBP": "PIL.WebPImagePlugin.WebPImageFile",
    rb".{4}ftyp(.{4})*?avi[fs]": "PIL.AvifImagePlugin.AvifImageFile",
    rb".{4}ftyp(he[iv][cxms]|m[is]f1)": "pillow_heif.HeifImageFile",
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "PIL.Jpeg2KImagePlugin.Jpeg2KImageFile",
}
_WIDTH, _HEIGHT, _BITS, _SUBFILE = 256, 257, 258, 254  # TIFF's tags
_END_OF_JPEG = b"\xff\xd9"
_NOISE = bytes(range(1, 255, 3))


class NotAnImageError(ItemError):
    """The file is in no image format that we read. It may still be a video."""


def require_within_limit(width: float, height: float, what: str) -> None:
    """Refuse an image, or an upsampled copy, of over `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise ItemError(
            f"{what} is {width:.0f}x{height:.0f}, "
            f"over the limit of {MAX_PIXELS // 10**6} megapixels."
        )


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Report any failure in the block as an unreadable picture: bad data can raise anything."""
    try:
        yield
    except DetectError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ItemError(f"{name} is unreadable: {reason.rstrip('.')}.") from error


def reader_for(file: IO[bytes]) -> str | None:
    """Return the dotted name of the class that reads a file, judging by its first bytes."""
    head = file.read(32)
    file.seek(0)
    return next((name for sign, name in _READERS.items() if re.match(sign, head, re.DOTALL)), None)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image and read its header. Any failure in the block is blamed on the file."""
    with blaming(path):
        if path.suffix.lower() in FOREIGN_SUFFIXES and path.exists():
            raise ItemError(
                f"{path} is unreadable: save {path.suffix[1:].upper()} files as JPEG or PNG first."
            )
        with path.open("rb") as stream:
            yield image_in(stream if stream.seekable() else io.BytesIO(stream.read()), path)


def image_in(file: IO[bytes], name: object) -> Image.Image:
    """Open the image in a seekable file, and read its header."""
    if not (reader := reader_for(file)):
        reason = "not an image that we can read" if file.read(1) else "the file is empty"
        raise NotAnImageError(f"{name} is unreadable: {reason}.")
    image = _opened(reader, file)
    if getattr(image, "tag_v2", {}).get(_SUBFILE):
        image.seek(pages_of(image)[0])
    require_within_limit(*image.size, str(name))
    return image


def _opened(reader: str, file: IO[bytes]) -> Image.Image:
    module, _, name = reader.rpartition(".")
    kind = getattr(import_module(module), name)
    try:
        return cast(Image.Image, kind(file))
    except Image.DecompressionBombError:
        if not name.startswith("JpegImage"):
            raise
        return _large_jpeg(kind, file)
    except SyntaxError:
        if not name.startswith("Tiff"):
            raise
    file.seek(0)
    return _DeepTiff(file)


def _large_jpeg(kind: Any, file: IO[bytes]) -> Image.Image:
    """Open a JPEG that is over Pillow's limit, as a 200-megapixel phone's is. Our limit applies.

    Pillow 13 refuses it at the end of the frame header, so Pillow is shown a header that states
    1x1.
    """
    end, _ = file.tell(), file.seek(0)
    view = (copy := io.BytesIO(file.read())).getbuffer()
    at = next(end - n + 3 for n in (11, 17, 20) if view[end - n : end - n + 2] == n.to_bytes(2))
    height, width = struct.unpack_from(">HH", view, at)
    struct.pack_into(">HH", view, at, 1, 1)
    image = kind(copy)
    struct.pack_into(">HH", view, at, height, width)
    view.release()
    image._size = width, height
    image.tile = [image.tile[0]._replace(extents=(0, 0, width, height))]
    return cast(Image.Image, image)


class _DeepTiff(ImageFile.ImageFile):
    """The header of a TIFF for which Pillow has no mode, such as one of colour floats."""

    format = "TIFF"

    def _open(self) -> None:
        from PIL.TiffImagePlugin import ImageFileDirectory_v2

        assert self.fp
        header = self.fp.read(8)
        first = ImageFileDirectory_v2(header + (self.fp.read(8) if b"+" in header[:4] else b""))
        self._tags, start, seen = [], first.next, set()
        while start and start not in seen:
            seen.add(start)
            self.fp.seek(start)
            first.load(self.fp)
            self._tags.append({tag: first.get(tag, 0) for tag in (_WIDTH, _HEIGHT, _SUBFILE)})
            start = first.next
        self._mode, self.n_frames = "RGB", len(self._tags)
        self.seek(0)

    def seek(self, frame: int) -> None:
        self._page, self.tag_v2 = frame, self._tags[frame]
        self._size = self.tag_v2[_WIDTH], self.tag_v2[_HEIGHT]

    def tell(self) -> int:
        return self._page


def pages_of(image: Image.Image) -> list[int]:
    """List the frames or pages that a viewer shows, without TIFF thumbnails or an APNG's cover."""
    numbers, shown = range(getattr(image, "n_frames", 1)), image.tell()
    if len(numbers) == 1 or image.format != "TIFF":
        return list(numbers[bool(getattr(image, "default_image", False)) and len(numbers) > 1 :])
    pages = []
    for number in numbers:
        image.seek(number)
        if not getattr(image, "tag_v2", {}).get(_SUBFILE, 0) & 0b101:  # reduced, or a mask
            pages.append(number)
    image.seek(shown)
    return pages or [0]


def _has_deep_colour(image: Any) -> bool:
    if isinstance(image, _DeepTiff):
        return True
    if image.mode not in ("RGB", "RGBA") or not (getattr(image, "tile", None) and image.fp):
        return False
    decoder, _, _, arguments = image.tile[0]
    if image.format == "TIFF":
        return bool(np.max(image.tag_v2.get(_BITS, 8)) > 8)
    if image.format == "PNG":
        return ";16" in arguments and not image.is_animated
    return bool(decoder == "ppm" and arguments[-1] > 255)


def deep_colour(image: Image.Image) -> Array | None:
    """Decode colour of over 8 bits, which Pillow would cut to 8. Return None for other images."""
    if not _has_deep_colour(image):
        return None
    import cv2

    file = getattr(image, "fp")  # noqa: B009  (only an image from a file has one)
    file.seek(0)
    page = image.tell()
    content = np.frombuffer(file.read(), np.uint8)
    _, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not pages:
        raise ValueError("it is damaged, or its kind of samples is not supported")
    array: Array = pages[0]
    return array[:, :, [2, 1, 0, 3][: array.shape[2]]] if array.ndim == 3 else array


def loaded(image: Image.Image) -> Image.Image:
    """Decode an image's pixels. A JPEG may lack its end marker, but none of its picture."""
    file = getattr(image, "fp", None)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or file is None or file.closed:
            raise
        file.seek(0)
        if (whole := _with_end_marker(file.read())) is None:
            raise
        return whole
    return image


def _with_end_marker(content: bytes) -> Image.Image | None:
    """Decode a JPEG that lacks its end marker. Return None if picture data is missing too.

    A decoder fills in what is missing. If nothing is, noise before the marker changes no pixel.
    """
    from PIL.JpegImagePlugin import JpegImageFile

    noise = _NOISE + b"".join(bytes([0xFF, restart]) + _NOISE for restart in range(0xD0, 0xD8))
    plain, noisy = (
        JpegImageFile(io.BytesIO(content.removesuffix(b"\xff") + filler + _END_OF_JPEG))
        for filler in (b"", noise)
    )
    return plain if plain.tobytes() == noisy.tobytes() else None
