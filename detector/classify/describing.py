"""Turning images into blocks of features: one (images, features) matrix per descriptor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from detector.classify import descriptors, vocabularies
from detector.classify.descriptors import Descriptor
from detector.core.archive import require
from detector.core.arrays import Array, Pixels
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.features.extractor import resize_to
from detector.learn.pyramid_match import encode_sets
from detector.media.images import ImageLike, to_pixels

T = TypeVar("T")

FEATURES: dict[str, type[Descriptor]] = {
    "network": descriptors.NetworkMeans,
    "hog": descriptors.HogCells,
    "pixels": descriptors.EqualisedPixels,
    "gist": descriptors.Gist,
    "colour": descriptors.LabHistogram,
    "textons": vocabularies.TextonHistogram,
    "lines": descriptors.LineHistogram,
    "words": vocabularies.SpatialWords,
    "local": vocabularies.LocalSet,
}
LONGEST_SIDE = 256  # Images are shrunk to this many pixels, which trades detail for speed.
_BATCH = 32


def in_batches(items: Iterable[T], size: int = _BATCH) -> Iterator[list[T]]:
    """Yield the items in lists of `size`. The last list may be shorter."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


@dataclass(frozen=True, eq=False)
class Describer:
    """A describer resizes every image to one size, and applies each of its descriptors."""

    width: int
    height: int
    descriptors: tuple[Descriptor, ...] = ()

    def __post_init__(self) -> None:
        require(all(0 < side <= LONGEST_SIDE for side in (self.width, self.height)), "image size")

    @staticmethod
    def for_sizes(sizes: Sequence[tuple[int, int]]) -> "Describer":
        """Return a describer of the median of these sizes, with no descriptors yet."""
        typical = np.median(sizes, axis=0)
        width, height = (typical * min(1, LONGEST_SIDE / typical.max())).round().clip(4).astype(int)
        return Describer(int(width), int(height))

    @property
    def names(self) -> list[str]:
        by_type = {kind: name for name, kind in FEATURES.items()}
        return [by_type[type(descriptor)] for descriptor in self.descriptors]

    def pixels(self, image: ImageLike) -> Pixels:
        return resize_to(to_pixels(image), self.width, self.height)

    def __call__(self, images: Sequence[ImageLike]) -> list[Array]:
        resized = [self.pixels(image) for image in images]
        blocks = [[descriptor(pixels) for pixels in resized] for descriptor in self.descriptors]
        return [encode_sets(rows) if rows[0].ndim == 2 else np.array(rows) for rows in blocks]

    def describe_all(
        self, paths: Sequence[Path], workers: Workers, jitter: bool = False
    ) -> list[Array]:
        """Describe image files in parallel. With `jitter`, every other one is warped first."""

        def describe(batch: list[tuple[int, Path]]) -> list[Array]:
            return self([_jittered(self.pixels(p), n) if jitter and n % 2 else p for n, p in batch])

        batches = list(in_batches(enumerate(paths)))
        parts = list(progress(workers.map(describe, batches), "Describing", len(batches)))
        return [np.concatenate(blocks) for blocks in zip(*parts, strict=True)]


def _jittered(pixels: Pixels, seed: int) -> Pixels:
    """Rotate, zoom and shift an image by about as much as a detector's box is off."""
    size = np.array(pixels.shape[1::-1])
    angle, zoom, *shift = np.random.default_rng(seed).uniform(-1, 1, 4) * (10, 0.15, 0.07, 0.07)
    warp = np.asarray(cv2.getRotationMatrix2D(((size - 1) / 2).tolist(), angle, 1 + zoom))
    warp[:, 2] += shift * size
    flags, border = cv2.INTER_CUBIC, cv2.BORDER_REFLECT
    moved = cv2.warpAffine(pixels, warp, size.tolist(), flags=flags, borderMode=border)
    return np.asarray(moved, np.uint8)
