"""What a run is asked to do, and which options go together."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from detector.core.errors import UsageError, require_chance, require_count
from detector.core.files import digest_of
from detector.model.detector import Detector
from detector.model.store import ModelLike, locate
from detector.results.journal import Setting
from detector.viz.covers import STYLES

BLUR_THRESHOLD = 0.05  # a face left showing costs more than a blurred patch of wall
BLUR_MODELS = ("face", "person")


@dataclass(frozen=True)
class RunOptions:
    """One field for each option of `detect run`."""

    models: tuple[ModelLike, ...] = ()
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
    blur_style: str = "box"
    mute: bool = False
    show: bool = False
    export: tuple[tuple[str, Path], ...] = ()
    coco_ids: Path | None = None

    every: int = 1
    start: float = 0.0
    end: float = math.inf
    track: bool = False
    motion: bool = False
    retry: float = 30.0

    def __post_init__(self) -> None:
        require_chance(0 if self.threshold is None else self.threshold, "threshold")
        require_count(self.every, "every")
        for name in ("start", "end", "retry"):
            if not (isinstance(value := getattr(self, name), Real) and float(value) >= 0):
                raise UsageError(f"{name} is a number of seconds from 0, not {value!r}.")
        rules = {
            "--resume needs --json FILE.": self.resume and self.json in (None, "-"),
            "--blur needs --out or --show.": self.blur and not (self.out or self.show),
            "--blur scans all of every frame: drop --every and --motion.": self.blur
            and (self.every > 1 or self.motion),
            f"--blur-style is one of {', '.join(STYLES)}.": self.blur_style not in STYLES,
            "--end must be after --start.": not self.end > self.start,
            "--export mot needs --track.": "mot" in dict(self.export) and not self.track,
        }
        for message, broken in rules.items():
            if broken:
                raise UsageError(message)

    @property
    def chosen_models(self) -> tuple[ModelLike, ...]:
        return tuple(dict.fromkeys(self.models)) or (BLUR_MODELS if self.blur else ("person",))

    @property
    def least_score(self) -> float | None:
        """None for each model's own."""
        if self.threshold is None and self.blur:
            return 0.0 if self.proposals else BLUR_THRESHOLD
        return None if self.threshold is None else float(self.threshold)

    def settings(self) -> dict[str, Setting]:
        """All that a record depends on, which a resumed run must share."""
        files: dict[str, Sequence[ModelLike | None]] = {
            "--model": self.chosen_models,
            "--classify": [self.classify],
            "--proposals": [self.proposals],
        }
        values = {
            "--threshold": self.least_score,
            "--min-size": self.min_size,
            "--max-size": self.max_size,
            "--every": self.every,
            "--start": float(self.start),
            "--end": None if self.end == math.inf else self.end,
            "--track": self.track,
            "--motion": self.motion,
            "--blur": self.blur,
        }
        named = {option: _named(list(filter(None, given))) for option, given in files.items()}
        return named | {option: (_shown(value), repr(value)) for option, value in values.items()}


def _named(files: list[ModelLike]) -> Setting:
    paths = [file for file in files if not isinstance(file, Detector)]
    if len(paths) < len(files):  # nothing can vouch that it is the same next time
        return "a model in memory", uuid.uuid4().hex
    digests = sorted(digest_of(locate(path)) for path in paths)
    return " and ".join(map(str, paths)) or "not given", " ".join(digests)


def _shown(value: float | None) -> str:
    return (
        "not given"
        if value is None or value is False
        else "given"
        if value is True
        else f"{value:g}"
    )
