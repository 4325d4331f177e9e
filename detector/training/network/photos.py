"""The training photos in memory, each shrunk as far as its objects allow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.sample import Sample
from detector.features.pyramid import halved, rescale
from detector.media.images import read_image

IGNORED = -1  # in place of a class
BYTES_PER_PIXEL = 4  # three colours, and a third more for the halvings


@dataclass(frozen=True, eq=False)
class Photo:
    """A training photo in memory."""

    halves: list[Pixels]
    """Its pixels, and then each halving of them."""
    boxes: Boxes
    classes: Array
    scale: float = 1.0
    """The factor by which it has been shrunk."""
    exhaustive: bool = True
    crop: bool = False

    @staticmethod
    def of(sample: Sample, labels: Sequence[str], scale: float) -> "Photo":
        classes = np.array(
            [labels.index(x) if x in labels else IGNORED for x in sample.labels], int
        )
        classes[sample.ignore] = IGNORED
        halves = [rescale(read_image(sample.path), scale)]
        halved(halves, min(halves[0].shape[:2]).bit_length() - 1)
        return Photo(halves, sample.boxes * scale, classes, scale, sample.exhaustive, sample.crop)


class Photos:
    """Several photos, with parallel arrays of all their objects."""

    def __init__(self, each: Sequence[Photo]) -> None:
        self.each = each
        self.sizes = np.array([photo.halves[0].shape[1::-1] for photo in each])
        self.boxes = np.concatenate([photo.boxes for photo in each])
        self.classes = np.concatenate([photo.classes for photo in each])
        self.starts = np.cumsum([0, *(len(photo.boxes) for photo in each)])
        self.owners = np.repeat(np.arange(len(each)), np.diff(self.starts))
        """The number of each object's photo."""

    def __len__(self) -> int:
        return len(self.each)

    def weights(self, balance: float) -> Array:
        """Return how often each object is to be drawn. `balance` is the config's."""
        used = self.classes != IGNORED
        crowds = np.bincount(self.owners[used], minlength=len(self)).clip(1)
        return np.asarray(used * crowds[self.owners] ** -float(balance))
