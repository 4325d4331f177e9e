"""The words after `detect run`, as a stream of things to scan."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from detector.media.folders import is_image, is_video, walk


@dataclass(frozen=True)
class Source:
    target: Path | str | int
    """A file, a URL, or a camera's index."""
    name: Path
    """Relative: what its outputs are called."""

    @property
    def still(self) -> bool:
        return isinstance(self.target, Path) and not is_video(self.target)


def parse_source(word: str) -> Path | str | int:
    if os.path.lexists(word):
        return Path(word)
    if word.isdecimal() and len(word) < 4:
        return int(word)
    return word if "://" in word else Path(word)


def expand(words: Sequence[str], skip: Sequence[Path] = ()) -> Iterator[Source]:
    """Folders are walked as they are needed, leaving out those in `skip`."""
    targets = list(dict.fromkeys(map(parse_source, words)))
    whole = {t: Path(os.path.abspath(t)) for t in targets if isinstance(t, Path)}  # noqa: PTH100
    # Names that would clash keep as many of their folders as tell them apart.
    clash = len({path.name.casefold() for path in whole.values()}) < len(whole)
    common = Path(os.path.commonpath([path.parent for path in whole.values()])) if clash else None
    for target in targets:
        if not isinstance(target, Path):
            yield Source(target, Path(f"camera-{target}" if isinstance(target, int) else "stream"))
            continue
        name = whole[target].relative_to(common or whole[target].parent)
        if not target.is_dir():
            yield Source(target, name)
            continue
        for file in walk(target, frozenset(folder.resolve() for folder in skip)):
            if is_image(file) or is_video(file):
                yield Source(
                    file, (name if len(targets) > 1 else Path()) / file.relative_to(target)
                )
