"""Saving output pictures: where each may go, and what it may replace.

A hidden picture is a copy in which `--blur` has covered people; any other is sharp. The two never
share a folder. A sharp picture replaces nothing. A hidden copy replaces our earlier copies of the
same original, because those may show someone whom the new copy covers.
"""

import hashlib
import os
import re
import shutil
import uuid
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from detector.core.errors import DetectError, ItemError
from detector.core.files import (
    Scratch,
    digest_of,
    free_name,
    replacing,
    require_writable,
    shared_depth,
    write_whole,
    writing,
)
from detector.core.progress import log
from detector.media.folders import is_hidden, is_picture, walk
from detector.media.stamps import FAR, Stamp

SHEET = Path("contact_sheet.jpg")
MARKER = ".detect-hidden"

_MARKER_TEXT = (
    "This folder holds copies made by detect --blur. detect puts no sharp picture in it.\n"
)
_SHEET_NAME = re.compile(r"contact_sheet(-\d+)?\.jpg")
NEVER_MIXED = "Hidden and sharp pictures are never put in one folder: choose a new one."


@dataclass(frozen=True)
class Original:
    """The source from which a picture is made."""

    target: object
    """A file, or a camera or stream."""
    part: str = ""
    """A name that tells apart several pictures made from one file."""

    @cached_property
    def key(self) -> str:
        """A digest of the file's name and contents, which stays valid if the folders move."""
        if not (isinstance(self.target, Path) and os.path.isfile(self.target)):
            return uuid.uuid4().hex[:16]  # no later run can make the same again
        known = os.fsencode(f"{digest_of(self.target)}/{self.target.name}/{self.part}")
        return hashlib.sha256(known).hexdigest()[:16]


class PictureFolder:
    """The folder for one command's pictures. The constructor refuses an unsuitable one."""

    def __init__(self, path: Path, hidden: bool = False) -> None:
        self.path, self.hidden = path, hidden
        self.untouched: dict[Path, Stamp] = {}
        """The hidden copies of earlier runs that this one has not replaced."""
        self._sheets: list[Path] = []
        self._by_key: defaultdict[str, list[Path]] = defaultdict(list)
        self._keys: set[str] = set()
        self._by_folder: dict[tuple[str, Path], Path] = {}
        self._require_no_hidden, self._begin = cache(require_no_hidden), cache(self._mark)
        require_writable(path / "picture")
        if hidden:
            self._read_earlier()
        else:
            self._require_no_hidden(path)

    def save(
        self,
        name: Path,
        content: bytes,
        original: Original | None = None,
        rank: float | None = None,
    ) -> Path:
        """Write a JPEG or PNG and return its path, which differs from `name` if that was taken."""
        with closing(self.scratch(name)) as scratch, writing(self.path / name):
            stamp = self._stamp(name, original, rank)
            scratch.path.write_bytes(stamp.put_in(content))
            return self._keep(scratch, name, stamp, finished=True)

    def scratch(self, name: Path) -> Scratch:
        """Return a scratch file in which to write a clip, for `keep_clip`."""
        path = self.path / name
        if not self.hidden:
            self._require_no_hidden(path.parent)
        elif path in self.untouched and not self.untouched[path].key:
            raise ItemError(
                f"{path} is a hidden copy that does not say of which picture, so it is not "
                "replaced. Delete it, or choose a new folder."
            )
        return Scratch(free_name(path))

    def keep_clip(
        self, scratch: Scratch, name: Path, original: Original, rank: float | None, finished: bool
    ) -> Path:
        """Stamp a clip, give it its name and return its path. A partial clip replaces nothing."""
        with writing(self.path / name):
            (stamp := self._stamp(name, original, rank)).append_to(scratch.path)
            return self._keep(scratch, name, stamp, finished)

    def save_sheet(self, content: bytes) -> Path:
        """Write a contact sheet. It replaces an earlier run's sheet, and no other picture."""
        if not self.hidden and Stamp.of(self.path / SHEET) == Stamp():
            with writing(self.path / SHEET):
                (self.path / SHEET).unlink()
        return self.save(SHEET, content)

    def has_copy_of(self, original: Original) -> bool:
        return bool(self._keys) and original.key in self._keys

    def _read_earlier(self) -> None:
        for path in filter(is_picture, walk(self.path)):
            if not ((stamp := Stamp.of(path)) and stamp.hidden):
                raise DetectError(f"{path} is not a copy that --blur made. {NEVER_MIXED}")
            if not stamp.key and _SHEET_NAME.fullmatch(path.name):
                self._sheets.append(path)
            else:
                self.untouched[path] = stamp
                self._keys.add(stamp.key)
                self._by_key[stamp.key].append(path)
                self._by_folder[stamp.key, path.parent] = path

    def _mark(self) -> None:
        """Mark the folder as hidden, and delete earlier contact sheets, which may show people."""
        write_whole(self.path / MARKER, _MARKER_TEXT)
        above = filter(_is_top_of_hidden, Path(os.path.realpath(self.path)).parents)
        others = (path for folder in above for path in folder.glob(f"{SHEET.stem}*"))
        for sheet in (*self._sheets, *(path for path in others if Stamp.of(path) == Stamp(True))):
            sheet.unlink(missing_ok=True)

    def _stamp(self, name: Path, original: Original | None, rank: float | None) -> Stamp:
        up = FAR
        if original and isinstance(original.target, Path):
            folders = (self.path / name).parent, original.target.parent
            ours, theirs = (Path(os.path.realpath(folder)) for folder in folders)
            up = len(ours.parts) - shared_depth([ours, theirs])
        stamp = Stamp(self.hidden, up)
        return replace(stamp, key=original.key, rank=rank) if original and self.hidden else stamp

    def _keep(self, scratch: Scratch, name: Path, stamp: Stamp, finished: bool) -> Path:
        wanted, replaces = self.path / name, bool(stamp.key) and finished
        if self.hidden:
            self._begin()
        earlier = self._by_folder.pop((stamp.key, wanted.parent), None) if replaces else None
        scratch.keep(path := earlier or free_name(wanted))
        if not earlier and path != wanted and wanted in self.untouched:
            cause = "is not a copy of the same picture" if finished else "is whole, and this is not"
            log.warning("%s %s, so it stays. The new copy is %s.", wanted, cause, path)
        self.untouched.pop(path, None)
        for other in self._by_key.pop(stamp.key, []) if replaces else ():
            if other != path:
                with replacing(other) as copy:
                    shutil.copyfile(path, copy)
                self.untouched.pop(other, None)
        return path


def require_no_hidden(folder: Path) -> None:
    """Refuse a folder for sharp pictures if it is, or is under, a folder of hidden copies."""
    real = Path(os.path.realpath(folder))
    found = next((each for each in (real, *real.parents) if _is_top_of_hidden(each)), None)
    if found or _is_hidden_copy(_first_picture(real)):
        raise DetectError(f"{found or folder} holds copies that --blur made. {NEVER_MIXED}")


def _is_top_of_hidden(folder: Path) -> bool:
    """Tell whether `--blur` wrote here. A marker counts while a hidden copy is left under it."""
    marked = os.path.isfile(folder / MARKER)
    copies = filter(is_picture, walk(folder)) if marked else [folder / SHEET]
    return any(map(_is_hidden_copy, copies))


def _first_picture(folder: Path) -> Path | None:
    """Return one picture by which to judge a folder, since moved hidden copies have no marker."""
    with suppress(OSError), os.scandir(folder) as entries:
        paths = (Path(entry.path) for entry in entries if not is_hidden(entry.name))
        return next(filter(is_picture, paths), None)
    return None


def _is_hidden_copy(path: Path | None) -> bool:
    return bool(path and os.path.isfile(path) and (stamp := Stamp.of(path)) and stamp.hidden)
