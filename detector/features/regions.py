"""The parts of an image, and of its scales, that a scan covers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple


class Region(NamedTuple):
    """The objects whose centres lie in a box, at `least` to `most` pixels a cell."""

    x1: float = -math.inf
    y1: float = -math.inf
    x2: float = math.inf
    y2: float = math.inf
    least: float = 0.0
    most: float = math.inf

    def scaled(self, factor: float) -> "Region":
        return Region(*(value * factor for value in self))

    def touches(self, other: "Region") -> bool:
        across = self.x1 < other.x2 and other.x1 < self.x2
        return across and self.y1 < other.y2 and other.y1 < self.y2

    def tiles(self, size: Sequence[int], most: Sequence[float]) -> Iterator["Region"]:
        """Equal parts, of which at most `most` pixels a side lie in an image of `size`."""
        spans = []
        for low, high, limit, side in zip(self[:2], self[2:4], size, most, strict=True):
            start, end = min(max(low, 0), limit), min(max(high, 0), limit)
            count = math.ceil((end - start) / side)
            cuts = [round(start + (end - start) * n / count) for n in range(1, count)]
            spans.append(list(pairwise([low, *cuts, high])))
        return (Region(x1, y1, x2, y2, *self[4:]) for y1, y2 in spans[1] for x1, x2 in spans[0])


def merged(regions: Iterable[Region]) -> list[Region]:
    """Regions that cover these, and whose boxes do not overlap."""
    apart: list[Region] = []
    for region in regions:
        while touching := [other for other in apart if region.touches(other)]:
            apart = [other for other in apart if not region.touches(other)]
            x1, y1, x2, y2, least, most = zip(region, *touching, strict=True)
            region = Region(min(x1), min(y1), max(x2), max(y2), min(least), max(most))
        apart.append(region)
    return apart
