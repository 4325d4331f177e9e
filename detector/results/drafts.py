"""Exports with one label file an image. They are drafts, which people go on to correct."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from detector.core.errors import ItemError, counted, listing
from detector.core.files import digest_of, seen_from, write_whole
from detector.core.guard import Receipts, is_read_only
from detector.core.progress import log
from detector.media.images import is_stored_turned
from detector.media.sources import Source
from detector.results import label_files
from detector.results.label_files import Describe, Names
from detector.results.records import Record


@dataclass(frozen=True)
class DraftFormat:
    suffix: str
    describer: Callable[[Path, Names], Describe]


FOLDERS = {
    "yolo": DraftFormat(".txt", label_files.yolo),
    "voc": DraftFormat(".xml", label_files.voc),
    "labelme": DraftFormat(".json", label_files.labelme),
}


class Drafts:
    """A label file is replaced only if it is our own draft of that image, which nobody has edited.
    The others are named before the scan of `sources`, and are kept."""

    per_image = True

    def __init__(self, name: str, folder: Path, names: Names, sources: Iterable[Source]) -> None:
        self.name, self._folder, self._format = name, folder, FOLDERS[name]
        self._describe, self._receipts_in = (
            self._format.describer(folder, names),
            lru_cache(Receipts),
        )
        self._unopenable = list[str]()
        stills = (source for source in sources if source.still) if folder.is_dir() else ()
        places = ((self._place(source.name), source.shown) for source in stills)
        self._kept = {path: None for path, image in places if not self._is_free(path, image)}
        if self._kept:
            log.warning(
                "Keeping %s that detect did not draft, or that someone has edited:\n%s",
                counted(len(self._kept), "label file"),
                listing([f"  {path}" for path in self._kept]),
            )

    def takes(self, record: Record) -> bool:
        return record.frame is None

    def add(self, record: Record, name: Path) -> None:
        """`name` is the image's, below the folder that was scanned."""
        path = self._place(name)
        if not self._is_free(path, record.source):  # asked again: a scan leaves time to edit
            if path in self._kept:
                return
            raise ItemError(f"{path} is another image's, or was edited meanwhile, so it is kept.")
        write_whole(path, content := self._describe(record, name).encode(errors="replace"))
        digest, image = hashlib.sha256(content).hexdigest(), seen_from(path.parent, record.source)
        self._receipts_in(path.parent).leave(path.name, digest=digest, image=image)
        if self.name == "labelme" and not _labelme_opens(Path(record.source)):
            self._unopenable.append(f"  {record.source}")

    def close(self, finished: bool, live: bool) -> None:
        if self._unopenable:
            log.warning(
                "labelme cannot open HEIC photos, or turned AVIF ones. To correct their drafts, "
                "save these as JPEG and export again:\n%s",
                listing(self._unopenable),
            )

    def _place(self, name: Path) -> Path:
        return self._folder / name.with_suffix(self._format.suffix)

    def _is_free(self, path: Path, image: str) -> bool:
        if not os.path.lexists(path):
            return True
        receipt = self._receipts_in(path.parent).of(path.name)
        with suppress(OSError):
            ours = receipt.get("image") == seen_from(path.parent, image) and not is_read_only(path)
            return ours and receipt.get("digest") == digest_of(path)
        return False


def _labelme_opens(image: Path) -> bool:
    if (suffix := image.suffix.lower()) == ".avif":
        return not is_stored_turned(image)
    return suffix not in (".heic", ".heif", ".hif")
