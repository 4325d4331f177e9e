"""Lines and zones: as users give them, and in a picture of a known size."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import UsageError
from detector.core.parsing import MAX_COORDINATE, is_number

Point = tuple[float, float]
WHOLE = "picture"  # the name of the zone that is counted when none is given
INSET = 1.5  # pixels: feet are kept this far inside, so that a line up to the edge meets them
MOST_CORNERS = 200
LARGEST_SIDE = 100_000  # pixels
_TOO_SMALL = "Coordinates are pixels; write a share of the picture with %, as in 50%."


class PlaceError(UsageError):
    """A line or zone cannot be used in a picture of some size."""


class OutsideError(PlaceError):
    """It might be used in a larger one."""


@dataclass(frozen=True)
class Place:
    """A line of two points, or a zone of more."""

    name: str
    values: tuple[float, ...]
    shares: tuple[bool, ...]
    """Which of the values are per cent of the picture's side."""

    @staticmethod
    def of(kind: str, name: str, given: object) -> "Place":
        """`given` is text, or numbers and strings in any nesting."""
        text = given if isinstance(given, str) else " ".join(map(str, np.array(given, object).flat))
        words = re.findall(r"[^\s,;()\[\]]+", re.sub(r"\s+%", "%", text))
        for word in words:
            if not is_number(bare := word.removesuffix("%")) or abs(float(bare)) > MAX_COORDINATE:
                raise UsageError(f"The {kind} '{name}' has '{word[:40]}' where a number should be.")
        if kind == "line" and len(words) != 4:
            raise UsageError(f"The line '{name}' has {len(words)} numbers, and needs X1,Y1,X2,Y2.")
        if kind == "zone" and (len(words) % 2 or not 6 <= len(words) <= 2 * MOST_CORNERS):
            raise UsageError(
                f"The zone '{name}' has {len(words)} numbers. It needs an X,Y for each of at least "
                f"three points, and at most {MOST_CORNERS}."
            )
        values = tuple(float(word.removesuffix("%")) for word in words)
        return Place(name, values, tuple(word.endswith("%") for word in words))

    def within(self, width: int, height: int) -> "Line | Zone":
        units = np.where(np.reshape(self.shares, (-1, 2)), (width / 100, height / 100), 1)
        points = np.reshape(self.values, (-1, 2)) * units
        shape = (Line if len(points) == 2 else Zone)(self.name, points, (width, height))
        name = f"The {type(shape).__name__.lower()} '{self.name}'"
        if fault := shape.fault():
            raise PlaceError(f"{name} {fault}")
        if not shape.is_in_view():
            raise OutsideError(
                f"{name} lies outside the picture, which is {width}x{height}, or on its very edge."
            )
        return shape


def places_of(
    lines: Iterable[tuple[str, object]], zones: Iterable[tuple[str, object]]
) -> list[Place]:
    """From names and coordinates. With neither, the whole picture."""
    places = [
        Place.of(kind, str(name).strip() or f"{kind} {number}", given)
        for kind, listed in (("line", lines), ("zone", zones))
        for number, (name, given) in enumerate(listed, 1)
    ]
    for name, times in Counter(place.name for place in places).items():
        if times > 1:
            raise UsageError(f"Two lines or zones are called '{name}'. Give each its own name.")
    for place in places:
        if len(set(place.shares)) == 1:  # what fits not even the largest picture will fit none
            with suppress(OutsideError):
                place.within(LARGEST_SIDE, LARGEST_SIDE)
    return places or [Place.of("zone", WHOLE, "0,0 100%,0 100%,100% 0,100%")]


@dataclass(frozen=True, eq=False)
class Line:
    """Seen from its first point, facing its second, "in" is from the right to the left."""

    name: str
    points: Array
    size: tuple[int, int]

    @cached_property
    def length(self) -> float:
        return math.dist(*self.points)

    @cached_property
    def _frame(self) -> list[float]:
        return [
            *self.points[0].tolist(),
            *((self.points[1] - self.points[0]) / self.length).tolist(),
        ]

    def coordinates(self, point: Point) -> Point:
        """How far along it the point is, and how far to the side that is "in"."""
        x, y, dx, dy = self._frame
        x, y = point[0] - x, point[1] - y
        return x * dx + y * dy, x * dy - y * dx

    def visible(self) -> Array | None:
        """The ends of the part that feet can be on both sides of."""
        edge, ends = math.ceil(INSET), self.points.round().astype(int).tolist()
        room = edge, edge, self.size[0] - 2 * edge + 1, self.size[1] - 2 * edge + 1
        meets, *part = cv2.clipLine(room, *ends)
        return np.array(part) if meets else None

    def fault(self) -> str | None:
        return f"is under 2 px long. {_TOO_SMALL}" if self.length < 2 else None

    def is_in_view(self) -> bool:
        return self.visible() is not None


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    points: Array
    size: tuple[int, int]

    @cached_property
    def _contour(self) -> Array:
        return self.points.astype(np.float32)

    @cached_property
    def depth(self) -> float:
        """Half the way from its edge to its middle."""
        return cv2.contourArea(self._contour) / cv2.arcLength(self._contour, True)

    def distance(self, point: Point) -> float:
        """From its edge; positive inside."""
        return cv2.pointPolygonTest(self._contour, point, True)

    def edges_met(self, start: Point, end: Point) -> list[tuple[float, Array]]:
        """For each edge that this step crosses, in order: the share of the step that lies before
        it, and its normal, which points out of the zone."""
        corners, sides, normals = self._sides
        before, after = (((point - corners) * normals).sum(axis=1) for point in (start, end))
        rows = np.flatnonzero((before > 0) != (after > 0))
        shares = before[rows] / (before - after)[rows]
        meetings = start + shares[:, None] * np.subtract(end, start) - corners[rows]
        along = (meetings * sides[rows]).sum(axis=1) / (sides[rows] ** 2).sum(axis=1)
        met = np.flatnonzero((along >= 0) & (along <= 1))
        return [(float(shares[k]), normals[rows[k]]) for k in met[np.argsort(shares[met])]]

    def fault(self) -> str | None:
        if any(_cut(a, b) and _cut(b, a) for a, b in combinations(self._edges, 2)):
            return "crosses itself. Give its corners in order, going round it."
        return f"has next to no area. {_TOO_SMALL}" if cv2.contourArea(self._contour) < 4 else None

    def is_in_view(self) -> bool:
        seen = any(Line("", np.array(edge), self.size).is_in_view() for edge in self._edges)
        return seen or self.distance((self.size[0] / 2, self.size[1] / 2)) > 0

    @cached_property
    def _edges(self) -> list[tuple[Point, Point]]:
        corners = self.points.tolist()
        return list(zip(corners, corners[1:] + corners[:1], strict=True))

    @cached_property
    def _sides(self) -> tuple[Array, Array, Array]:
        """Each edge's first corner, the way to its second, and its outward normal."""
        sides = np.roll(self.points, -1, axis=0) - self.points
        turn = np.sign(cv2.contourArea(self._contour, oriented=True))
        normals = sides[:, ::-1] * (turn, -turn) / np.hypot(*sides.T).clip(1e-9)[:, None]
        return self.points, sides, normals


def _cut(edge: Sequence[Point], other: Sequence[Point]) -> bool:
    """Whether the ends of `other` lie on opposite sides of `edge`."""
    (x1, y1), (x2, y2) = edge
    return math.prod((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in other) < 0
