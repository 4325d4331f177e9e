"""Reading and writing image files that have several frames or pages."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from PIL import Image, TiffImagePlugin

from detector.core.arrays import Pixels
from detector.media.frames import Clip, Frame, Page
from detector.media.image_files import blaming, open_image, pages_of
from detector.media.images import decode, encode_image

_UNSTATED_SECONDS = 0.1  # how long browsers show a frame of no duration


class Animation(Clip):
    """An animated image or a file of several pages, read as a clip."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            self._image = stack.enter_context(open_image(path))
            self._pages = pages_of(self._image)
            self._stack = stack.pop_all()
        self.name, self.length = str(path), len(self._pages)
        self.timed = self._image.format not in ("TIFF", "HEIF")
        fallback = ".webp" if self.timed else ".tif"
        self.copy_suffix = {"GIF": ".gif", "PNG": ".png"}.get(self._image.format or "", fallback)
        self.rate = Fraction(1 / self._seconds()).limit_denominator(1000)

    def frames(self) -> Iterator[Frame]:
        time = 0.0
        for index, page in enumerate(self._pages):
            with blaming(f"{self.name}, from frame {index},"):
                self._image.seek(page)
                picture = decode(self._image, self.name)
            yield Page(index, round(time, 6), picture, self._seconds())
            time += self._seconds()

    def writer(self, path: Path, start: float, mute: bool) -> "_AnimationWriter":
        return _AnimationWriter(path, self._image.info.get("loop"))

    def close(self) -> None:
        self._stack.close()

    def _seconds(self) -> float:
        return (self._image.info.get("duration") or 0) / 1000 or _UNSTATED_SECONDS


class _AnimationWriter:
    """The writer of an animation. Pillow takes all frames in one call, so they wait on disk."""

    def __init__(self, path: Path, loop: int | None) -> None:
        self._path, self._loop = path, loop
        self._spool = TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._ends, self._milliseconds = [0], list[int]()
        self._transparent = False

    def write(self, frame: Frame, drawn: Pixels) -> None:
        assert isinstance(frame, Page)
        picture = frame.picture
        self._transparent |= picture.rgba is not None
        self._spool.write(encode_image(picture.redrawn(drawn), ".png", profile=picture.profile))
        self._ends.append(self._spool.tell())
        self._milliseconds.append(round(1000 * frame.seconds))

    def close(self) -> None:
        with self._spool:
            if self._path.suffix == ".tif":
                self._write_pages()
            else:
                self._write_animation()

    def _images(self) -> Iterator[Image.Image]:
        for start, end in pairwise(self._ends):
            self._spool.seek(start)
            yield Image.open(io.BytesIO(self._spool.read(end - start)))

    def _write_pages(self) -> None:
        with self._path.open("w+b") as file:
            pages = TiffImagePlugin.AppendingTiffWriter(file)
            try:
                for image in self._images():
                    image.save(pages, "TIFF", compression="tiff_adobe_deflate")
                    pages.newFrame()
            finally:
                del pages  # it closes itself, and needs the file for that

    def _write_animation(self) -> None:
        images, times = self._images(), self._milliseconds
        first, gif = next(images), self._path.suffix == ".gif"
        options: dict[str, Any] = {} if self._loop is None else {"loop": self._loop}
        options |= {"disposal": 2} if self._transparent and gif else {}
        first.save(
            self._path,
            save_all=True,
            append_images=images if gif else list(images),
            duration=times if len(times) > 1 else times[0],
            quality=92,
            icc_profile=first.info.get("icc_profile"),
            **options,
        )
