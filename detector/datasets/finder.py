"""Finding the image that a label file means, however it spells the path."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from detector.core.errors import DetectError
from detector.media.folders import is_image, walk


def path_parts(name: str | Path) -> list[str]:
    """A path from any system as comparable parts."""
    text = unicodedata.normalize("NFC", str(name)).strip().casefold()
    return [part for part in re.split(r"[\\/]+", text) if part not in ("", ".", "..")] or [""]


class NameIndex:
    """Paths by their last parts."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_bare_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in paths:
            *folders, name = path_parts(path.absolute())
            for start in range(len(folders) + 1):
                self._by_ending[(*folders[start:], name)].append(path)
                self._by_bare_ending[(*folders[start:], Path(name).stem)].append(path)

    def closest(self, name: str | Path) -> tuple[list[Path], int]:
        """The paths that share the longest ending with `name`, and its length in parts.

        The suffix may differ or be left out.
        """
        *folders, last = path_parts(name)
        stem = Path(last).stem if is_image(Path(last)) else last
        for start in range(len(folders) + 1):
            for index, ending in ((self._by_ending, last), (self._by_bare_ending, stem)):
                if found := index.get((*folders[start:], ending)):
                    return found, len(folders) - start + 1
        return [], 0


class ImageFinder:
    """Looks for images under `root`, which is listed only if a stated path is wrong."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def named(self, name: str, label_file: Path, where: str) -> Path:
        """The image that a list calls `name`. The path may not exist."""
        written = name.strip().replace("\\", "/")
        if not written or "\0" in written:
            raise DetectError(f"{where}: the image has no file name.")
        stated = Path(os.path.normpath(label_file.parent / written))
        if os.path.isfile(stated):
            return stated
        return self._one_of(self._index.closest(written)[0], label_file, where) or stated

    def beside(self, label_file: Path, stated_name: str = "") -> Path:
        """The image of a one-image label file: the one with its name, else the one it states."""
        twins = self.twins(label_file)
        stated = [path for path in twins if path_parts(path)[-1] == path_parts(stated_name)[-1]]
        if len({path.parent for path in twins}) == 1 and stated:
            twins = stated
        if found := self._one_of(twins, label_file, str(label_file)):
            return found
        name = stated_name or f"{label_file.stem}.jpg"
        return self.named(name, label_file, str(label_file))

    def twins(self, label_file: Path) -> list[Path]:
        """The images whose names, less the suffix, are this file's."""
        ending = path_parts(label_file.with_suffix("").absolute())
        return self._index.closest("/".join(ending))[0]

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(filter(is_image, walk(self.root)))

    def _one_of(self, found: list[Path], label_file: Path, where: str) -> Path | None:
        if len(found) > 1:  # train/images/1.jpg belongs with train/labels/1.txt or train.json
            ours = _words(label_file.absolute())
            shared = [len(ours & _words(path.absolute().parent)) for path in found]
            found = [path for path, n in zip(found, shared, strict=True) if n == max(shared)]
        if len(found) > 1:
            raise DetectError(f"{where}: this could mean {found[0]} or {found[1]}. Rename one.")
        return found[0] if found else None


def _words(path: Path) -> set[str]:
    parts = path_parts(path)
    return {*parts, *re.findall(r"[^\W_]+", " ".join(parts))}
