"""Lines and zones: as users give them, and in a picture of a known size."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import UsageError, counted
from detector.core.parsing import MAX_COORDINATE, is_number
from detector.core.progress import log
from detector.results.records import UNKNOWN_SIDE

Point = tuple[float, float]
WHOLE = "picture"  # the name of the zone that is counted when none is given
INSET = 1.5  # pixels: feet are kept this far inside, so that a line up to the edge meets them
MOST_CORNERS = 200
_TOO_SMALL = "Coordinates are pixels; write a share of the picture with %, as in 50%."


class OutlineError(UsageError):
    """A line or zone cannot be used in a picture of some size."""


class OutsideError(OutlineError):
    """A line or zone lies outside this picture, but might fit a larger one."""


@dataclass(frozen=True)
class Outline:
    """A line (two points) or a zone (more), before the picture's size is known."""

    name: str
    values: tuple[float, ...]
    shares: tuple[bool, ...]
    """Which of the values are per cent of the picture's side."""
    source: str = ""
    """What the user wrote after `@`, if it is for only some sources."""

    @staticmethod
    def of(kind: str, name: str, given: object) -> "Outline":
        """`given` is text, or numbers and strings in any nesting."""
        text = given if isinstance(given, str) else " ".join(map(str, np.array(given, object).flat))
        text, _, source = text.partition("@")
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
        return Outline(name, values, tuple(word.endswith("%") for word in words), source.strip())

    def within(self, width: int, height: int) -> "Line | Zone":
        units = np.where(np.reshape(self.shares, (-1, 2)), (width / 100, height / 100), 1)
        points = np.reshape(self.values, (-1, 2)) * units
        shape = (Line if len(points) == 2 else Zone)(self.name, points, (width, height))
        name = f"The {type(shape).__name__.lower()} '{self.name}'"
        if fault := shape.fault():
            raise OutlineError(f"{name} {fault}")
        if not shape.is_in_view():
            raise OutsideError(
                f"{name} lies outside the picture, which is {width}x{height}, or on its very edge."
            )
        return shape


Named = Mapping[str, object] | Sequence[tuple[str, object]] | None


def outlines_of(lines: Named, zones: Named) -> list[Outline]:
    """Read names and coordinates, and refuse what could fit no picture."""
    outlines = []
    for kind, given in ("line", lines or []), ("zone", zones or []):
        pairs = list(given.items()) if isinstance(given, Mapping) else given
        if not (isinstance(given, Mapping) or _are_named(given)):
            raise UsageError('lines and zones map names to points: lines={"door": (0, 9, 80, 9)}.')
        for number, (name, points) in enumerate(pairs, 1):
            outlines.append(Outline.of(kind, str(name).strip() or f"{kind} {number}", points))
    require_distinct([(outline.name, outline.source) for outline in outlines])
    for outline in outlines:
        if len(set(outline.shares)) == 1:  # what fits not even the largest picture will fit none
            with suppress(OutsideError):
                outline.within(UNKNOWN_SIDE, UNKNOWN_SIDE)
    return outlines


def require_distinct(names: list[tuple[str, str]]) -> None:
    for (name, _), times in Counter(names).items():
        if times > 1:
            raise UsageError(f"Two lines or zones are called '{name}'. Give each its own name.")


WHOLE_PICTURE = Outline.of("zone", WHOLE, "0,0 100%,0 100%,100% 0,100%")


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
        """Return how far along the line a point is, and how far to the side that is "in"."""
        x, y, dx, dy = self._frame
        x, y = point[0] - x, point[1] - y
        return x * dx + y * dy, x * dy - y * dx

    def visible(self) -> Array | None:
        """Return the ends of the part that feet can be on both sides of."""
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
        """Return the distance from its edge, which is positive inside."""
        return cv2.pointPolygonTest(self._contour, point, True)

    def edges_met(self, start: Point, end: Point) -> list[tuple[float, Array]]:
        """List the edges that this step crosses, in order. Each has the share of the step that lies
        before it, and its normal, which points out of the zone."""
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


def _are_named(pairs: object) -> bool:
    return isinstance(pairs, list) and all(
        isinstance(p, tuple) and len(p) == 2 and isinstance(p[0], str) for p in pairs
    )


def _cut(edge: Sequence[Point], other: Sequence[Point]) -> bool:
    """Check whether the ends of `other` lie on opposite sides of `edge`."""
    (x1, y1), (x2, y2) = edge
    return math.prod((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in other) < 0


class Reach:
    """It notices a line or zone that objects' boxes pass over, and their feet do not."""

    def __init__(self, shape: Line | Zone) -> None:
        self._name = f"{type(shape).__name__.lower()} '{shape.name}'"
        self._left, self._top = shape.points.min(axis=0).tolist()
        self._right, self._bottom = shape.points.max(axis=0).tolist()
        self._counted = self._missed = self._too_tall = 0
        self._said = False

    def is_touched_by(self, box: list[float]) -> bool:
        x1, y1, x2, y2 = box
        return bool(
            x1 <= self._right and self._left <= x2 and y1 <= self._bottom and self._top <= y2
        )

    def note(self, was_counted: bool, height: float | None) -> None:
        """Note an object that has gone. `height` is its box's here, if that ever got here."""
        self._counted += was_counted
        if height is not None and not was_counted:
            self._missed += 1
            self._too_tall += height > self._bottom

    def warn(self, source: str) -> bool:
        """Warn once, if most objects cannot get their feet here, or none has. Return if it has."""
        too_high = self._too_tall > self._counted
        if self._said or not (too_high or (self._missed and not self._counted)):
            return self._said
        self._said = True
        advice = (
            "It is too near the top edge for feet to reach it: draw it lower."
            if too_high
            else "Draw it on the ground where they pass."
        )
        log.warning(
            "%s boxes of %s reached the %s, but their feet did not cross it, so they are not "
            "counted. An object is at its feet, the middle of its box's lower edge. %s",
            *(
                f"{source}: the" if source else "The",
                counted(self._missed, "object"),
                self._name,
                advice,
            ),
        )
        return True
