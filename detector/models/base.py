"""What every detector offers. `run`, `count`, `eval` and `--blur` know nothing else of a model."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from detector.core import archive
from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.candidates import Candidates
from detector.core.detections import Detections
from detector.core.errors import DetectError, counted, require_chance, require_height
from detector.core.files import as_path
from detector.core.overlaps import touching
from detector.core.parallel import thread_count
from detector.learn.calibration import sigmoid
from detector.media.images import ImageLike, to_pixels

NUMBERED = (
    "The model's classes have only numbers. List their names, one per line, in a .names file "
    "beside it."
)


class Model(Protocol):
    """Any object like this can be given to `run`, `count` and `evaluate`.

    >>> class Mine:
    ...     labels, threshold = ("cat",), 0.5
    ...     def detect(self, image, **options):
    ...         return detector.Detections([[10, 10, 60, 40]], [0.9], ["cat"])
    >>> next(detector.run("photo.jpg", Mine())).found.labels.tolist()
    ['cat']
    """

    @property
    def labels(self) -> Sequence[str]: ...

    @property
    def threshold(self) -> float: ...

    def detect(self, image: Any, *args: Any, **options: Any) -> Detections: ...


@dataclass(frozen=True, eq=False)
class SearchLimits:
    """Where, and at what heights in pixels, one search looks for objects."""

    min_size: float | None = None
    """None stands for the model's default."""
    max_size: float = math.inf
    regions: Array | None = None
    """Each row is a box for the objects' centres, then the least and the greatest height there."""

    def covers(self, height: float) -> bool:
        return (self.min_size or 0) <= height <= self.max_size

    def in_regions(self, boxes: Boxes, heights: Array | float | None = None) -> Array:
        """Mark the boxes that are centred in a region, of those for their `heights` if given."""
        regions = self.regions
        if regions is None:
            return np.ones(len(boxes), bool)
        reach = boxes.min(initial=0), boxes.max(initial=0)  # a region may be endless
        rows, cols = touching(boxes, regions[:, :4].clip(*reach))
        points, near = geometry.centres(boxes)[rows], regions[cols]
        inside = ((near[:, :2] <= points) & (points <= near[:, 2:4])).all(axis=1)
        if heights is not None:
            own = np.broadcast_to(heights, len(boxes))[rows]
            inside &= (near[:, 4] <= own) & (own <= near[:, 5])
        return np.bincount(rows[inside], minlength=len(boxes)) > 0


NO_LIMITS = SearchLimits()


@dataclass(frozen=True, eq=False, kw_only=True)
class Detector(ABC):
    """A model, as `detector.load` and `detector.train` return it. It is immutable.

    A subclass gives `labels` and `find`. What only some models can do, the others refuse.
    """

    min_size: float
    """The height in pixels from which it looks for objects, unless it is told otherwise."""
    threshold: float = 0.5
    """The lowest score that it reports, unless it is told otherwise."""
    card: Mapping[str, Any] = field(default_factory=dict)
    """What it was trained on, and how it scores."""

    thread_safe: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require(0 < self.min_size < math.inf and 0 <= self.threshold <= 1, "min_size or threshold")

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The classes that it finds."""

    @abstractmethod
    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        """Find every candidate, however low its score, and sort them best first."""

    def detect(
        self,
        image: ImageLike,
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        threads: int | None = 1,
        regions: ArrayLike | None = None,
        *,
        bgr: bool = False,
    ) -> Detections:
        """Find the objects in a path, file, bytes, PIL image or array, and return them best first.

        `threshold` is the model's own unless given. `min_size` and `max_size` are object heights
        in pixels. `threads` spreads the pyramid's levels (None: one per core). `regions` are boxes
        that the objects' centres must lie in; each may go on with the least and the greatest
        height to look for there. `bgr` says that an array has OpenCV's order of colours.

        >>> detector.load("face").detect("photo.jpg").labels.tolist()
        ['face']
        """
        threshold = self.threshold if threshold is None else threshold
        require_chance(threshold, "threshold")
        limits = self.limits(min_size, max_size, regions)
        pixels = to_pixels(image, self.upsampling(min_size), bgr)
        found = self.find(pixels, limits, thread_count(threads))
        return (found[found.scores >= threshold] if threshold else found).numbered(self.labels)

    def limits(
        self, min_size: float | None, max_size: float | None, regions: ArrayLike | None = None
    ) -> SearchLimits:
        """Check the limits that a user has asked for."""
        require_height(min_size, "min_size", 1e9)
        require_height(max_size, "max_size")
        smallest = min_size or self.min_size_in(1, 1)
        if max_size is not None and max_size < smallest:
            raise DetectError(
                f"The largest size, {max_size:g} px, is under the smallest, {smallest:.3g} px. "
                "Lower --min-size too."
            )
        most = math.inf if max_size is None else max_size * (1 + 1e-9)
        return SearchLimits(min_size, most, None if regions is None else _as_regions(regions))

    def min_size_in(self, width: int, height: int, max_size: float = math.inf) -> float:
        """Return the default `min_size` for a picture of this size."""
        return self.min_size

    def upsampling(self, min_size: float | None = None) -> float:
        """Return the factor by which an image is resized to find objects of `min_size`."""
        return 1.0

    def score_boxes(self, image: ImageLike, boxes: ArrayLike, *, bgr: bool = False) -> Detections:
        """Give each of these boxes a score and a label, and return them in the same order.

        >>> detector.load("face").score_boxes("photo.jpg", [[0, 0, 30, 40]]).scores < 0.5
        array([ True])
        """
        pixels, given = to_pixels(image, bgr=bgr), geometry.as_boxes(boxes)
        if np.isnan(given).any():
            raise DetectError("A box holds NaN.")
        given = geometry.clip(given, *pixels.shape[1::-1])
        usable = (geometry.sizes(given) >= 1).all(axis=1)
        found = self.rescore(pixels, given[usable])
        odds, labels = np.full(len(given), -np.inf), np.full(len(given), self.labels[0], object)
        odds[usable], labels[usable] = found.scores, found.labels
        return Detections(given, sigmoid(odds), labels).numbered(self.labels)

    def rescore(self, pixels: Pixels, boxes: Boxes) -> Candidates:
        """Return one candidate for each box, with its log odds."""
        raise DetectError("This model can only search a picture. It cannot score given boxes.")

    def mirrored(self) -> "Detector":
        """Return the detector that finds in a mirror image what this one finds in the image."""
        raise DetectError("Only a sliding-window detector has a mirror image.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `detector.load` reads."""
        from detector.models.store import KINDS  # which imports every kind of detector

        archive.save(as_path(path, "The model's file"), self, KINDS)

    def sizes(self) -> str:
        """Say which sizes of object it finds by default, for `detect info`."""
        least, most = self.min_size_in(1, 1), self.min_size_in(10**6, 10**6)
        varying = f" at 640x480 ({least:.0f} to {most:.0f} px, by the picture's size)"
        return f"from {self.min_size:.0f} px high" + varying * (least < most)

    def design(self) -> list[str]:
        """Describe the model's parts, for `detect info`."""
        return []

    def summary(self) -> list[str]:
        """Return the lines of `detect info`."""
        card = self.card
        lines = [
            f"Finds: {', '.join(self.labels)}, {self.sizes()}",
            f"Reports: scores from {self.threshold:g}",
            *self.design(),
        ]
        if "trained_on" in card:
            lines.append(f"Trained on: {card['trained_on']}")
            if "images" in card:
                lines[-1] += f" ({counted(card['images'], 'image')}, {card['objects']} objects)"
        titles = {"config_name": "Config", "started_from": "Started from", "credit": "Data by"}
        titles |= {"description": "Its makers say", "license": "Licence"}
        lines += [f"{title}: {card[key]}" for key, title in titles.items() if key in card]
        for name, got in {"Held-out images": card.get("held_out"), **card.get("tests", {})}.items():
            if got:
                lines.append(f"{name}: AP {got['ap']:.3f} ")
                lines[-1] += f"({got['protocol']}; {got['images']} images)"
                if "caltech_miss_rate" in got:
                    lines[-1] += f", log-average miss rate {got['caltech_miss_rate']:.1%} (caltech)"
        if survivors := card.get("survivors"):
            whole = max(*survivors.values(), 1e-9)
            lines.append("Windows left in a training image, on average:")
            lines += [f"  {name:<12}{n:>12,.1f}{n / whole:>10.3%}" for name, n in survivors.items()]
        return lines


def as_detections(found: Candidates) -> Detections:
    """Turn the candidates' log odds into chances of being right."""
    return Detections(found.boxes, sigmoid(found.scores), found.labels)


def _as_regions(regions: ArrayLike) -> Array:
    """Return (n, 6) rows. A region that states no heights gets all of them."""
    message = "A region is x1, y1, x2, y2, then optionally two heights."
    try:
        rows = np.array(regions, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise DetectError(message) from error
    if not rows.size:
        return np.zeros((0, 6))
    if rows.shape[1:] not in ((4,), (6,)) or np.isnan(rows).any():
        raise DetectError(message)
    if (rows[:, 2:4] < rows[:, :2]).any():
        raise DetectError(f"{message} This one ends before it starts.")
    return rows if rows.shape[1] == 6 else np.hstack([rows, [(0, math.inf)] * len(rows)])
