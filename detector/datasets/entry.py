"""What every reader makes of one image's labels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from detector.core.parsing import Id

Box = tuple[float, float, float, float]

EVERY_CLASS = "\0"
"""The label of a region in which no class is scored."""


@dataclass(frozen=True, slots=True)
class Mark:
    """One box, 0-based with the far edge excluded, and where it was written."""

    box: Box
    label: str
    where: str
    ignore: bool = False
    crowd: bool = False
    score: float | None = None


@dataclass(slots=True)
class Entry:
    name: str
    """Of the image, as the file states it. A file about one image need not."""
    where: str
    marks: list[Mark] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    shares: bool = False
    """The boxes run from 0 to 1, and so fit a copy of any size."""
    exhaustive: bool = True
    has_other_shapes: bool = False
    """Such as points or brush strokes, which give no box."""
    crop: bool = False
    clip: bool = False
    """The format's boxes are to be clipped to the image."""
    image_id: Id | None = None
    split: str | None = None
    database: str = ""
    """The published set that the file says it is from."""


def around(points: Iterable[tuple[float, float]]) -> Box:
    """The upright box of an outline."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def turned(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """The upright box of one that is turned clockwise about `pivot`, by default its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    return around((px + x * cos - y * sin, py + x * sin + y * cos) for x, y in corners)


def around_ellipse(x: float, y: float, first: float, second: float, radians: float = 0) -> Box:
    """`first` is the radius along the axis at this angle from the horizontal."""
    across = math.hypot(first * math.cos(radians), second * math.sin(radians))
    down = math.hypot(first * math.sin(radians), second * math.cos(radians))
    return x - across, y - down, x + across, y + down


def centred(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
