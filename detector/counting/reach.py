"""Telling the user of a line or zone that objects pass over, and their feet do not."""

from detector.core.errors import counted
from detector.core.progress import log
from detector.counting.places import Line, Zone


class Reach:
    """Of one line or zone."""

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
        """An object that has gone. `height` is its box's at this place, if that ever reached it."""
        self._counted += was_counted
        if height is not None and not was_counted:
            self._missed += 1
            self._too_tall += height > self._bottom

    def warn(self, source: str) -> None:
        """Once, if most objects cannot get their feet here, or none has."""
        too_high = self._too_tall > self._counted
        if self._said or not (too_high or (self._missed and not self._counted)):
            return
        self._said = True
        advice = (
            "It is too near the top edge for feet to reach it: draw it lower."
            if too_high
            else "Draw it on the ground where they pass."
        )
        log.warning(
            "%s: the boxes of %s reached the %s, but their feet did not cross it, so they are not "
            "counted. An object is at its feet, the middle of its box's lower edge. %s",
            *(source, counted(self._missed, "object"), self._name, advice),
        )
