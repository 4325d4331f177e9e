"""The labels of one image, as every format's reader returns them, and helpers to make boxes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from detector.core.parsing import Id

Box = tuple[float, float, float, float]

EVERY_CLASS = "\0"
"""The label of an ignore region that applies to every class."""


@dataclass(frozen=True, slots=True)
class Mark:
    """One annotated box. Its coordinates are 0-based, and exclude the far edge."""

    box: Box
    label: str
    where: str
    """The file, and the line or item in it, for error messages."""
    ignore: bool = False
    crowd: bool = False
    score: float | None = None


@dataclass(slots=True)
class Entry:
    """The labels that one file gives to one image."""

    name: str
    """The image's name as the file states it. A per-image file may leave it empty."""
    where: str
    marks: list[Mark] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    normalised: bool = False
    """The coordinates run from 0 to 1, so they fit a copy of the image at any size."""
    exhaustive: bool = True
    """Every object in the image has a box."""
    has_other_shapes: bool = False
    """The image has shapes that give no box, such as points or brush strokes."""
    corrected: bool = False
    """`detect label` wrote it, so it stands in place of any other labels of that image."""
    unfinished: bool = False
    """It was not yet marked as done there, so objects may still lack a box."""
    crop: bool = False
    """The image is a ready-cut crop of one object."""
    clip: bool = False
    """The boxes must be clipped to the image."""
    image_id: Id | None = None
    split: str | None = None
    database: str = ""
    """The published data set that the file says it belongs to."""


def around(points: Iterable[tuple[float, float]]) -> Box:
    """Return the axis-aligned bounding box of the points."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def rotated(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Return the bounding box of `box` rotated clockwise about `pivot` (by default its centre)."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    return around((px + x * cos - y * sin, py + x * sin + y * cos) for x, y in corners)


def around_ellipse(x: float, y: float, first: float, second: float, radians: float = 0) -> Box:
    """Return the bounding box of an ellipse centred on (x, y).

    `first` is the radius along the axis at `radians` from the horizontal.
    """
    across = math.hypot(first * math.cos(radians), second * math.sin(radians))
    down = math.hypot(first * math.sin(radians), second * math.cos(radians))
    return x - across, y - down, x + across, y + down


def from_corner(x: float, y: float, width: float, height: float) -> Box:
    """Return the box of this size whose top left corner is (x, y)."""
    return x, y, x + width, y + height


def centred(x: float, y: float, width: float, height: float) -> Box:
    """Return the box of this size whose centre is (x, y)."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
