"""Adapts a user's own model, any object that fits the `Model` protocol, to a `Detector`."""

import inspect
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Pixels
from detector.core.detections import Detections
from detector.core.errors import DetectError, require_chance, require_height
from detector.models.base import Detector, Model, SearchLimits


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomDetector(Detector):
    """It checks what the user's model returns, and applies the limits that the model may ignore."""

    model: Model

    thread_safe = False

    @staticmethod
    def of(model: Model) -> "CustomDetector":
        name, labels = type(model).__name__, getattr(model, "labels", None)
        if isinstance(model, type):
            raise DetectError(f"Give an object, as in {model.__name__}(), and not its class.")
        listed = list(labels) if isinstance(labels, Iterable) else []
        if isinstance(labels, str) or not (listed and all(isinstance(x, str) for x in listed)):
            raise DetectError(f'{name}.labels must list its classes, as in ("cat",).')
        require_chance(getattr(model, "threshold", None), f"threshold of {name}")
        require_height(min_size := getattr(model, "min_size", None), f"{name}.min_size", 1e9)
        return CustomDetector(model=model, threshold=model.threshold, min_size=min_size or 1)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str, self.model.labels)))

    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        most = None if limits.max_size == math.inf else limits.max_size
        options = {"threshold": 0, "min_size": limits.min_size, "max_size": most}
        wanted = {k: v for k, v in options.items() if v is not None and self._takes(k)}
        found = self._checked(self.model.detect(pixels, **wanted))
        boxes = geometry.clip(found.boxes, *pixels.shape[1::-1])
        widths, heights = geometry.sizes(boxes).T
        kept = (widths > 0) & (heights > 0) & limits.in_regions(boxes, heights)
        kept &= ((limits.min_size or 0) <= heights) & (heights <= limits.max_size)
        return Detections(boxes, found.scores, found.labels)[kept].best_first()

    def _takes(self, keyword: str) -> bool:
        taken = inspect.signature(self.model.detect).parameters
        return keyword in taken or any(each.kind is each.VAR_KEYWORD for each in taken.values())

    def _checked(self, found: object) -> Detections:
        name = f"{type(self.model).__name__}.detect"
        if not isinstance(found, Detections):
            raise DetectError(f"{name} returned {type(found).__name__}, not detector.Detections.")
        if not ((found.scores >= 0) & (found.scores <= 1)).all():
            raise DetectError(f"{name} returned a score that is not from 0 to 1.")
        if not np.isfinite(found.boxes).all() or (geometry.sizes(found.boxes) < 0).any():
            raise DetectError(f"{name} returned a box that is not x1, y1, x2, y2 in that order.")
        if strangers := set(found.labels.tolist()) - set(self.labels):
            raise DetectError(f"{name} returned '{min(strangers)}', which is not in its labels.")
        return found
