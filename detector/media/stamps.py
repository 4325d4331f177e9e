"""The stamp in each copy and crop that we write, by which a later run knows it.

It says whether people were hidden, and how many folders above the copy one finds its original
too. It holds nothing about the picture.
"""

import os
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from detector.core.files import free_name, shared_depth, write_whole

_PATTERN = re.compile(rb"detect copy: (hidden|sharp), (\d{1,4}) up")
_WITHIN = 1024  # bytes of either end of a file
_PNG_HEADER = 33  # bytes, to the end of IHDR
FAR = 9999


@dataclass(frozen=True)
class Stamp:
    hidden: bool = False
    up: int = FAR

    @staticmethod
    def between(original: object, folder: Path, hidden: bool = False) -> "Stamp":
        """For a copy, in `folder`, of a file or of a live source."""
        if not isinstance(original, Path):
            return Stamp(hidden)
        ours, theirs = (Path(os.path.realpath(each)) for each in (folder, original.parent))
        return Stamp(hidden, len(ours.parts) - shared_depth([ours, theirs]))

    @staticmethod
    def of(path: Path) -> "Stamp | None":
        try:
            with path.open("rb", buffering=0) as file:
                head = file.read(_WITHIN)
                if not (found := _PATTERN.search(head)) and head[:2] not in (b"\xff\xd8", b"\x89P"):
                    file.seek(max(file.seek(0, os.SEEK_END) - _WITHIN, 0))
                    found = _PATTERN.search(file.read())
        except OSError:
            return None
        return Stamp(found[1] == b"hidden", int(found[2])) if found else None

    def put_in(self, file: bytes) -> bytes:
        """A JPEG or PNG with the stamp as a private part, which editors drop."""
        text = self._text()
        if file.startswith(b"\xff\xd8"):
            at = 4 + int.from_bytes(file[4:6])  # after JFIF's segment, which must be the first
            return file[:at] + b"\xff\xef" + struct.pack(">H", len(text) + 2) + text + file[at:]
        chunk = struct.pack(">I", len(text)) + b"deTC" + text
        chunk += struct.pack(">I", zlib.crc32(chunk[4:]))
        return file[:_PNG_HEADER] + chunk + file[_PNG_HEADER:]

    def save(self, path: Path, file: bytes) -> Path:
        """Writes a JPEG or PNG with the stamp, under a name at `path` that is free."""
        write_whole(path := free_name(path), self.put_in(file))
        return path

    def append_to(self, path: Path) -> None:
        """An MP4 `free` box. Readers of GIF and TIFF never look past their own data."""
        with path.open("ab") as file:
            file.write(struct.pack(">I", len(self._text()) + 8) + b"free" + self._text())

    def _text(self) -> bytes:
        return f"detect copy: {'hidden' if self.hidden else 'sharp'}, {self.up} up".encode()
