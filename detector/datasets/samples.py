"""Checking an entry's boxes and turning them into a sample."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Boxes
from detector.core.boxes import as_boxes, clip
from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.sample import Sample
from detector.datasets import inria
from detector.datasets.entry import EVERY_CLASS, Box, Entry, Mark
from detector.media.images import is_stored_turned

Size = tuple[int, int]

_SLACK = 1.5  # pixels by which a box may pass an edge, or differ between two formats


def marks_in_pixels(entry: Entry, image: Path, size: Size | None) -> list[Mark]:
    """Return the entry's boxes in pixels. Raise if they are for an image of another size.

    `size` is None if the image is missing.
    """
    stated = entry.stated_size if entry.stated_size and all(entry.stated_size) else None
    if entry.normalised:
        width, height = size or stated or (1, 1)

        def scaled(x1: float, y1: float, x2: float, y2: float) -> Box:
            return x1 * width, y1 * height, x2 * width, y2 * height

        return [replace(mark, box=scaled(*mark.box)) for mark in entry.marks]
    if size and stated and stated != size and not _only_fit_upright(entry, image, size):
        labels, real = ("{:g}x{:g}".format(*each) for each in (stated, size))
        raise DetectError(
            f"{entry.where}: the labels are for a {labels} image, but {image} is {real}. "
            "The boxes may be for a resized or unrotated copy."
        )
    return entry.marks


def _only_fit_upright(entry: Entry, image: Path, size: Size) -> bool:
    """Check that the stated size is from before EXIF rotation, and the boxes from after it.

    Some tools show a photo upright, but state the size that it is stored with.
    """

    def fit(width: float, height: float) -> bool:
        return all(m.box[2] <= width + _SLACK and m.box[3] <= height + _SLACK for m in entry.marks)

    swapped = entry.stated_size == size[::-1] and is_stored_turned(image)
    return swapped and fit(*size) and not (entry.marks and fit(*size[::-1]))


def fault_of(mark: Mark, size: Size | None) -> str | None:
    """Return an error message if the box is inverted or lies outside the image."""
    x1, y1, x2, y2 = mark.box
    if x2 < x1:
        fault = "ends left of its start"
    elif y2 < y1:
        fault = "ends above its start"
    elif size and not mark.ignore and (x1 > size[0] or y1 > size[1] or x2 < 0 or y2 < 0):
        fault = "lies outside the {}x{} image".format(*size)
    else:
        return None
    box = f"({x1:g}, {y1:g})-({x2:g}, {y2:g})"
    return f"{mark.where}: box {box} {fault}. Fix the box, or remove it."


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to its commonest spelling, so that `Car` and `car` are one class.

    Single letters such as `A` and `a` stay distinct.
    """
    counts = Counter(labels)
    usual = {label.casefold(): label for label, _ in counts.most_common()[::-1]}
    return {label: usual[label.casefold()] if len(label) > 1 else label for label in counts}


def without_repeats(marks: list[Mark], names: dict[str, str]) -> tuple[list[Mark], list[Mark]]:
    """Rename the marks by `names`, and return the distinct ones and the duplicates.

    An `EVERY_CLASS` region becomes one region per class.
    """
    classes = sorted(set(names.values()) - {EVERY_CLASS}) if EVERY_CLASS in names else []
    kept: dict[object, Mark] = {}
    repeats = []
    for mark in marks:
        for label in classes if mark.label == EVERY_CLASS else [names[mark.label]]:
            named = mark if label == mark.label else replace(mark, label=label)
            if kept.setdefault((mark.box, label, mark.ignore), named) is not named:
                repeats.append(named)
    return list(kept.values()), repeats


def sample_of(entry: Entry, marks: list[Mark], image: Path, size: Size | None) -> Sample:
    """Make a sample from an entry and its checked marks."""
    boxes = as_boxes([mark.box for mark in marks])
    return Sample(
        image,
        clip(boxes, *size) if entry.clip and size else boxes,
        np.array([as_label(mark.label) for mark in marks], np.str_),
        np.array([mark.ignore for mark in marks], bool),
        np.array([mark.crowd for mark in marks], bool),
        entry.exhaustive and not inria.leaves_objects_out(entry.database),
        entry.crop,
    )


def agree(a: Sample, b: Sample) -> bool:
    """Check whether two samples have the same boxes. Either may lack those the other ignores."""
    return _same(a.boxes, b.boxes) or _same(a.boxes[~a.ignore], b.boxes[~b.ignore])


def _same(a: Boxes, b: Boxes) -> bool:
    return a.shape == b.shape and np.allclose(np.sort(a, axis=0), np.sort(b, axis=0), atol=_SLACK)


def detail(sample: Sample) -> tuple[int, int]:
    """Rank a sample by its count of ignored boxes, then by its count of non-numeric labels."""
    return int(sample.ignore.sum()), sum(not label.isdecimal() for label in sample.labels)
