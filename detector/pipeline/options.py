"""What a run is asked to do, and which options go together."""

import math
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from detector.core.errors import DetectError, UsageError, require_chance, require_count
from detector.core.files import digest_of, require_writable
from detector.core.progress import log
from detector.media.folders import is_picture
from detector.media.sources import Sources
from detector.models.store import ModelLike, is_in_memory, locate
from detector.pipeline.edits import edits_path
from detector.results.journal import Setting, is_stream
from detector.results.picture_folder import NEVER_MIXED
from detector.viz.covers import STYLES

BLUR_THRESHOLD = 0.05  # a face left showing costs more than a blurred patch of wall
BLUR_MODELS = ("face", "person")

_FOR_RECORDS = (
    "out",
    "show",
    "blur",
    "blur_style",
    "mute",
    "start",
    "end",
    "retry",
    "threads",
    "label",
    "join",
)


@dataclass(frozen=True)
class RunOptions:
    """One field for each option of `detect run`."""

    models: tuple[ModelLike, ...] = ()
    label: tuple[str, ...] = ()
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
    boxes: Path | None = None
    review: bool = False
    """The summaries are to have what the page of `--review` shows."""
    only: frozenset[Path] = frozenset()
    """If there are any, that page wants the copies of only these files written again."""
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
    join: bool = False
    """Only `detect count` has this option."""

    def __post_init__(self) -> None:
        require_chance(0 if self.threshold is None else self.threshold, "threshold")
        require_count(self.every, "every")
        for name in ("start", "end", "retry"):
            if not (isinstance(value := getattr(self, name), Real) and float(value) >= 0):
                raise UsageError(f"{name} is a number of seconds from 0, not {value!r}.")
        rules = {
            "--resume needs --json FILE.": self.resume and self.json in (None, "-"),
            "--blur needs --out or --show.": self.blur and not (self.out or self.show),
            "--review needs --out, and goes with neither --resume nor --show.": self.review
            and (not self.out or self.resume or self.show),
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
        once = {id(each) if is_in_memory(each) else each: each for each in self.models}
        return tuple(once.values()) or (BLUR_MODELS if self.blur else ("person",))

    @property
    def hides_heads(self) -> bool:
        """Whether `--blur` has its default, faces and heads, because nothing else was named."""
        return self.blur and not (self.models or self.label or self.proposals)

    @property
    def least_score(self) -> float | None:
        """The threshold to use. None stands for each model's own."""
        if self.threshold is None and self.blur:
            return 0.0 if self.proposals else BLUR_THRESHOLD
        return None if self.threshold is None else float(self.threshold)

    @property
    def edit_files(self) -> list[Path]:
        """The files that correct `--blur`. Earlier edits of `out` count, or they would be lost."""
        earlier = edits_path(self.out) if self.blur and self.out else None
        files = [earlier] if earlier and os.path.lexists(earlier) else []
        files += [self.boxes] if self.boxes else []
        return list({os.path.realpath(path): path for path in files}.values())

    @property
    def draws(self) -> bool:
        return bool(self.out or self.show)

    def for_records(self) -> "RunOptions":
        """Keep only the options that apply to a records file, and say if any other is set."""
        if self.json:
            raise UsageError("--json is for a scan. A records file holds the records already.")
        kept = RunOptions(**{name: getattr(self, name) for name in _FOR_RECORDS}, track=True)
        if self != kept:
            log.warning("Records are counted as they are: the options for scanning do not apply.")
        return kept

    def settings(self) -> dict[str, Setting]:
        """Return all that a record depends on, which a resumed run must share."""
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
        if self.hides_heads:  # its records differ from those of the same two models by name
            named["--model"] = "not given", named["--model"][1] + " heads"
        edits = " ".join(digest_of(path) for path in self.edit_files if path.is_file())
        named["--boxes"] = " and ".join(map(str, self.edit_files)) or "not given", edits
        named["--label"] = (labels := " and ".join(sorted(self.label)) or "not given"), labels
        return named | {option: (_shown(value), repr(value)) for option, value in values.items()}


def require_suitable(options: RunOptions, sources: Sources, names: Sequence[str]) -> None:
    """Refuse options that do not suit the sources, and outputs that would land on an input."""
    if options.resume and sources.may_be_live:
        raise DetectError("--resume is for files. A camera or stream cannot be replayed.")
    if (options.review or options.boxes) and sources.may_be_live:
        raise UsageError("--review and --boxes are for files, and not for a camera or stream.")
    if options.join and sources.may_be_live:
        raise UsageError(
            "--join is for the files of one recording, and not for a camera or stream."
        )
    if options.join and 0 < len(sources.targets) < len(set(map(Path, names))):
        raise UsageError("--join takes either videos or files of records, and not both.")
    if "mot" in dict(options.export) and len(sources.targets) > 1:
        raise UsageError("--export mot needs one video.")
    files = [Path(j) for j in [options.json] if j and not is_stream(j)]
    if options.export:
        from detector.results.export import FILES

        files += [path for name, path in options.export if name in FILES]
        for folder in (path for name, path in options.export if name not in FILES):
            require_writable(folder / "labels")
    inputs = [*names, *options.models, options.proposals, options.classify, options.coco_ids]
    inputs += options.edit_files
    taken = {os.path.realpath(path) for path in inputs if isinstance(path, str | os.PathLike)}
    for path in files:
        if os.path.realpath(path) in taken or is_picture(path) or path.suffix == ".npz":
            raise DetectError(f"Writing {path} would overwrite an input or another result.")
        taken.add(os.path.realpath(path))
    if options.blur and options.out and options.crops:
        out, crops = (Path(os.path.realpath(each)) for each in (options.out, options.crops))
        if crops.is_relative_to(out) or out.parent == crops:
            raise DetectError(f"--crops would put sharp faces in {options.out}. {NEVER_MIXED}")


def _named(files: list[ModelLike]) -> Setting:
    paths = [file for file in files if not is_in_memory(file)]
    if len(paths) < len(files):  # nothing can vouch that it is the same next time
        return "a model in memory", uuid.uuid4().hex
    digests = sorted(digest_of(locate(path)) for path in paths)
    return " and ".join(map(str, paths)) or "not given", " ".join(digests)


def _shown(value: float | None) -> str:
    if value is None or isinstance(value, bool):
        return "given" if value else "not given"
    return f"{value:g}"
