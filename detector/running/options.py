"""What a run is asked to do."""

import math
from dataclasses import dataclass
from pathlib import Path

from detector.model.detector import DEFAULT_THRESHOLD

BLUR_THRESHOLD = 0.05  # a face left showing costs more than a blurred patch of wall


@dataclass(frozen=True)
class RunOptions:
    """One field for each option of `detect run`."""

    models: tuple[str, ...] = ("person",)
    threshold: float | None = None
    min_size: float | None = None
    max_size: float | None = None
    proposals: Path | None = None
    classify: Path | None = None
    threads: int | None = None
    scheduler: str | None = None

    json: str | None = None
    resume: bool = False
    out: Path | None = None
    crops: Path | None = None
    blur: bool = False
    show: bool = False
    export: tuple[tuple[str, Path], ...] = ()
    coco_ids: Path | None = None

    every: int = 1
    start: float = 0.0
    end: float = math.inf
    track: bool = False
    motion: bool = False

    @property
    def least_score(self) -> float:
        if self.threshold is not None:
            return self.threshold
        return BLUR_THRESHOLD if self.blur else DEFAULT_THRESHOLD
