"""Pairing image names with image files, for labels, detections, proposals and exports.

A path that leads to a file means that file. Any other name means the image whose path ends most
like it, unless their folders contradict each other or a closer name has claimed that image.
"""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from detector.core.splits import most_held_out, split_named
from detector.media.image_files import IMAGE_SUFFIXES

Parts = tuple[str, ...]

LABEL_FOLDER = re.compile(r"annot|label|folds|split|xml|json|imagesets|^(anns?|gt)$", re.IGNORECASE)

OTHER_FOLDER = "Names that are taken for an image in another folder than they state"

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds it to uploaded files
_PHOTO_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?|photos?)")
_PLAIN_FOLDER = re.compile(rf"{_PHOTO_FOLDER.pattern}|labels?|annotations?")
_MASK_FOLDER = re.compile(r".*(mask|seg|panoptic|depth).*")
_NEAR = 3  # folders above an image that may tell its split
_EXACT = (1 << 30,)


@dataclass(frozen=True, slots=True)
class Name:
    """A reference to an image, as some file writes it."""

    text: str
    origin: Path
    """Where the name was written: a list, or the folder of a file that is about one image."""
    base: Path
    """The folder from which a relative path starts."""
    stem: bool = False
    """True if the text is a label file's own name without its suffix, and so is not a path."""

    @property
    def path(self) -> Path:
        return Path(os.path.normpath(self.base / self.text.strip().replace("\\", "/")))


@dataclass(frozen=True, slots=True)
class Match:
    """The image that a name was paired with, if any."""

    image: Path | None = None
    reason: str = ""
    """Why an image of that name was rejected or, if there is an image, why it may be wrong."""
    ambiguous: bool = False
    closeness: tuple[int, ...] = ()


def parts_of(name: str | Path) -> Parts:
    """Split a path from any operating system into normalised, comparable parts."""
    text = unicodedata.normalize("NFC", str(name)).strip().casefold()
    return tuple(part for part in re.split(r"[\\/]+", text) if part not in ("", ".", "..")) or ("",)


def _without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix in IMAGE_SUFFIXES else name


def _as_uploaded(name: str) -> str:
    """Return a name as Label Studio stores it, by the rule of Django's `get_valid_filename`."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _shared_start(a: Iterable[str], b: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


@lru_cache(1 << 14)
def _words(parts: Parts) -> frozenset[str]:
    words = {*parts, *re.findall(r"[^\W_]+", " ".join(parts))}
    return frozenset(word for word in words if not _PHOTO_FOLDER.fullmatch(word))


class Proximity(NamedTuple):
    """A measure of how close an origin of labels is to a folder of images."""

    depth: int
    """The number of leading parts that the two paths share."""
    same_dataset: bool
    """True if, below those parts, the labels are in a label folder and not in another dataset."""
    words: int
    """The number of words that the rest of the two paths share."""
    numbers: int
    """The count of numbers that the rest of the two paths share."""


def _proximity(origin: Parts, folder: Parts) -> Proximity:
    depth = _shared_start(origin, folder)
    rest = origin[depth:]
    shared = _words(rest) & _words(folder[depth:])
    numbers = sum(word.isdecimal() for word in shared)
    same_dataset = len(rest) < 2 or bool(LABEL_FOLDER.search(rest[0]))
    return Proximity(depth, same_dataset, len(shared) - numbers, numbers)


def _split_of(folders: Parts, unless: Parts) -> str | None:
    return most_held_out(split_named(name) for name in folders[-_NEAR:] if name not in unless)


class Images:
    """An index of the images that names may refer to."""

    def __init__(self, paths: Iterable[Path], origins: Iterable[Path] = ()) -> None:
        self._real_folder = cache(os.path.realpath)
        self._folder_parts = cache(lambda folder: parts_of(os.path.abspath(folder)))  # noqa: PTH100
        self._by_real: dict[str, Path] = {}
        self._by_key: dict[tuple[str, str], list[tuple[Parts, Path]]] = defaultdict(list)
        for path in paths:
            if self._by_real.setdefault(self.identity(path), path) is path:
                entry = self._folder_parts(path.parent), path
                stem = _without_suffix(name := parts_of(path.name)[-1])
                self._by_key["name", name].append(entry)
                self._by_key["stem", stem].append(entry)
                if (uploaded := _as_uploaded(name)) != name:
                    self._by_key["upload", _without_suffix(uploaded)].append(entry)
                if stem.isdecimal():
                    self._by_key["number", stem.lstrip("0")].append(entry)
        folders = {folder for entries in self._by_key.values() for folder, _ in entries}
        self._endings = {folder[n:] for folder in folders for n in range(len(folder))}
        self.set_origins(origins)

    def set_origins(self, origins: Iterable[Path]) -> None:
        """Set all the origins that name some of the images.

        A folder of images then pairs only with the origins whose paths are most like its own.
        """
        self._origins = {self._folder_parts(origin) for origin in origins}
        self._rank = cache(self._folder_rank)
        self._best_proximity = cache(self._find_best_proximity)

    def identity(self, path: Path) -> str:
        """Return a key that is the same for every path to one entry of one folder."""
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)  # noqa: PTH118

    def has_stem(self, stem: str) -> bool:
        """Tell whether a label file with this stem could belong to one of the images."""
        return any(key in self._by_key for key in _keys(parts_of(stem)[-1], stem=True))

    def named(self, stem: str) -> int:
        """Count the images that have this name, apart from their suffix."""
        return len(self._by_key.get(("stem", parts_of(stem)[-1]), ()))

    def checked(self, match: Match, name: Name) -> Match:
        """Return the match, with a warning if its image is not in the folder that `name` states."""
        if not match.image:
            return match
        if not _contradict(_stated(name)[:-1], self._folder_parts(match.image.parent), name.stem):
            return match
        written = name.path if name.stem else name.text[:200]
        return replace(match, reason=f"{written} for {match.image}")

    def pair(self, names: Sequence[Name], others: bool = False) -> list[Match]:
        """Match names that compete for the images, as those of one list do.

        With `others`, a path may lead to a file that is not among these images.
        """
        stated = {_stated(name)[:-1] for name in names}
        claimed = frozenset(folder[n:] for folder in stated for n in range(len(folder)))
        matches = [self._match(name, claimed, others) for name in names]
        best: dict[Path, tuple[tuple[int, ...], Name]] = {}
        for name, match in zip(names, matches, strict=True):
            if match.image and match.closeness >= best.get(match.image, ((),))[0]:
                best[match.image] = match.closeness, name
        return [
            _against(best[match.image], name, match) if match.image else match
            for name, match in zip(names, matches, strict=True)
        ]

    def _match(self, name: Name, claimed: frozenset[Parts], others: bool) -> Match:
        path = name.path
        if "\0" in name.text:
            return Match()
        if not name.stem and (known := self._by_real.get(self.identity(path))):
            return Match(known, closeness=_EXACT)
        elsewhere = not name.stem and os.path.isfile(path)
        if elsewhere and others:
            return Match(path, closeness=_EXACT)
        match = self._by_ending(name, claimed)
        if elsewhere and match.image and not _same_content(path, match.image):
            return Match(reason=f"{path} is another picture than {match.image}")
        return match

    def _by_ending(self, name: Name, claimed: frozenset[Parts]) -> Match:
        *folders, last = _stated(name)
        ranked, reason = [], ""
        for tier, key in enumerate(_keys(last, name.stem)):
            for folder, image in self._by_key.get(key, ()):
                rank = self._rank(name.origin, tuple(folders), folder, claimed)
                if isinstance(rank, str):
                    reason = reason or f"{image} is not taken for it, as {rank}"
                else:
                    same_case = image.name in name.text or image.stem in name.text
                    ranked.append(((*rank[:-1], -tier, rank[-1], same_case), image))
        closeness = max((rank for rank, _ in ranked), default=())
        found = [image for rank, image in ranked if rank == closeness]
        if len(found) > 1:
            return Match(reason=f"it could mean {found[0]} or {found[1]}", ambiguous=True)
        if not found:
            return Match(reason=reason)
        return self.checked(Match(found[0], closeness=closeness), name)

    def _folder_rank(
        self, origin: Path, stated: Parts, real: Parts, claimed: frozenset[Parts]
    ) -> tuple[int, ...] | str:
        """Return how well a real folder fits a stated one, or the reason why it does not."""
        shared = _shared_start(reversed(stated), reversed(real))
        source = self._folder_parts(origin)
        near = _proximity(source, real)
        if shared < min(len(stated), len(real)):
            if stated[-shared - 1 :] in self._endings:
                return f"there is a folder {stated[-shared - 1]} too"
            if real[-shared - 1 :] in claimed:
                return "its folder has names of its own"
        compared = 2 if shared else 3  # a stated folder outweighs the words in a list's name
        if self._origins and near[:compared] < self._best_proximity(real)[:compared]:
            return "its folder has labels of its own"
        # Folders that both lie in, such as a project called "test", say nothing of splits.
        listed = source if self._origins else ()
        split = _split_of(stated, real) or _split_of(listed, real)
        other = _split_of(real, stated + listed)
        if split and other and split != other:
            return f"it is in the {other} split"
        looks = [bool(kind.fullmatch(real[-1])) for kind in (_PHOTO_FOLDER, _MASK_FOLDER)]
        return shared, near.depth, near.words, near.numbers, looks[0] - looks[1]

    def _find_best_proximity(self, folder: Parts) -> Proximity:
        return max(_proximity(origin, folder) for origin in self._origins)


def _contradict(stated: Parts, real: Parts, own_folder: bool) -> bool:
    """Tell whether a name's folder and its image's are named differently, not merely moved.

    Generic folders such as `images` are ignored. A label file's `own_folder` is seldom named like
    the images' folder, so it counts only if the two differ by a number, as `day1` and `day2` do.
    """
    if "upload" in stated[-2:]:
        return False
    ours, theirs = (
        next((part for part in reversed(parts) if not _PLAIN_FOLDER.fullmatch(part)), "")
        for parts in (stated, real)
    )
    if not ours or ours in real or theirs in stated:
        return False
    return not own_folder or re.sub(r"\d+", "0", ours) == re.sub(r"\d+", "0", theirs)


def _stated(name: Name) -> Parts:
    if name.stem:
        return parts_of(os.path.abspath(name.base / name.text))  # noqa: PTH100
    return parts_of(name.text)


def _keys(last: str, stem: bool) -> Iterator[tuple[str, str]]:
    """Yield the index keys to try for a file name, the likeliest first.

    The suffix may differ or be left out, and 42 may mean 000042.jpg.
    """
    spellings = [last, plain := parts_of(unquote(last))[-1], _UPLOAD_PREFIX.sub("", plain)]
    for spelling in dict.fromkeys(spellings):
        for kind in ("stem", "name") if stem else ("name", "stem"):
            yield kind, spelling
        if not stem and (bare := _without_suffix(spelling)) != spelling:
            yield "stem", bare
    yield "upload", _without_suffix(spellings[-1])
    if last.isdecimal() and not stem:
        yield "number", last.lstrip("0")


def _against(best: tuple[tuple[int, ...], Name], name: Name, match: Match) -> Match:
    """Return `match`, unless another name has an equal or better claim to its image."""
    closeness, rival = best
    if _stated(rival) == _stated(name) or match.closeness == _EXACT:
        return match
    if closeness == match.closeness:
        reason = f"it and {rival.text} could both mean {match.image}"
        return Match(reason=reason, ambiguous=True)
    return Match(reason=f"{match.image} goes with {rival.path.name if rival.stem else rival.text}")


def _same_content(a: Path, b: Path) -> bool:
    try:
        return filecmp.cmp(a, b, shallow=False)
    except OSError:  # labels can be scored without their images
        return True
