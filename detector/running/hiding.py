"""The rules that make `--blur` fail safe."""

import os
from pathlib import Path

from detector.core.errors import DetectError, counted
from detector.core.progress import log
from detector.media.folders import is_hidden, is_picture, walk
from detector.media.stamps import Stamp
from detector.running.options import RunOptions

_ADVICE = "Hidden and sharp pictures are never put in one folder: choose a new one."


def require_unmixed(options: RunOptions) -> None:
    """Refuse, before any work, to put hidden copies where there are, or will be, sharp pictures."""
    for folder in filter(None, (options.crops, None if options.blur else options.out)):
        require_no_hidden(folder)
    if not (options.blur and options.out):
        return
    out = Path(os.path.realpath(options.out))
    if options.crops:
        crops = Path(os.path.realpath(options.crops))
        if crops.is_relative_to(out) or out.parent == crops:
            raise DetectError(f"--crops would put sharp faces in {options.out}. {_ADVICE}")
    for path in filter(is_picture, walk(options.out)):
        if not ((stamp := Stamp.of(path)) and stamp.hidden):
            raise DetectError(f"{path} is not a copy that --blur made. {_ADVICE}")


def require_no_hidden(folder: Path) -> None:
    """A folder of hidden copies holds nothing else, so its first picture speaks for it."""
    if not folder.is_dir():
        return
    with os.scandir(folder) as entries:
        paths = (Path(entry.path) for entry in entries if not is_hidden(entry.name))
        first = next(filter(is_picture, paths), None)
    if first and (stamp := Stamp.of(first)) and stamp.hidden:
        raise DetectError(f"{folder} holds copies that --blur made. {_ADVICE}")


def say_nothing_hidden(sources: list[str]) -> None:
    if sources:
        log.warning(
            "Nothing was hidden in %s. Look at these copies before you share them:\n%s",
            counted(len(sources), "file"),
            "\n".join(f"  {source}" for source in sources),
        )
