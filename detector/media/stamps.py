"""The stamp in each picture that detect writes, by which a later run recognises it."""

import os
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

_PATTERN = re.compile(
    rb"detect copy: (hidden|sharp), (\d{1,4}) up(?:, of ([0-9a-f]{16}))?(?:, rank (\d\.\d{3}))?"
)
_WITHIN = 1024  # bytes of either end of a file
_PNG_HEADER = 33  # bytes, to the end of IHDR
FAR = 9999


@dataclass(frozen=True)
class Stamp:
    """What a copy records about itself. Only a hidden copy has a `key` and a `rank`."""

    hidden: bool = False
    """Whether the people in the picture were hidden."""
    up: int = FAR
    """The number of levels from the copy's folder up to one that also holds the original."""
    key: str = ""
    """A digest of the original, which is the same in each of its hidden copies."""
    rank: float | None = None
    """The copy's rank on the contact sheet."""

    @staticmethod
    def of(path: Path) -> "Stamp | None":
        """Read a file's stamp. Return None if it has none, or is unreadable."""
        try:
            with path.open("rb", buffering=0) as file:
                head = file.read(_WITHIN)
                if not (found := _PATTERN.search(head)) and not head.startswith(b"\xff\xd8"):
                    file.seek(max(file.seek(0, os.SEEK_END) - _WITHIN, 0))
                    found = _PATTERN.search(file.read())
        except OSError:
            return None
        if not found:
            return None
        rank = float(found[4]) if found[4] else None
        return Stamp(found[1] == b"hidden", int(found[2]), (found[3] or b"").decode(), rank)

    def put_in(self, file: bytes) -> bytes:
        """Add the stamp to a JPEG or PNG as a private segment, which editors drop."""
        text = self._text()
        if file.startswith(b"\xff\xd8"):
            at = 4 + int.from_bytes(file[4:6])  # after JFIF's segment, which must be the first
            return file[:at] + b"\xff\xef" + struct.pack(">H", len(text) + 2) + text + file[at:]
        chunk = struct.pack(">I", len(text)) + b"deTC" + text
        chunk += struct.pack(">I", zlib.crc32(chunk[4:]))
        return file[:_PNG_HEADER] + chunk + file[_PNG_HEADER:]

    def append_to(self, path: Path) -> None:
        """Append the stamp as an MP4 `free` box. GIF, PNG and TIFF readers ignore such a tail."""
        with path.open("ab") as file:
            file.write(struct.pack(">I", len(self._text()) + 8) + b"free" + self._text())

    def _text(self) -> bytes:
        text = f"detect copy: {'hidden' if self.hidden else 'sharp'}, {self.up} up"
        text += f", of {self.key}" if self.key else ""
        return (text + ("" if self.rank is None else f", rank {self.rank:.3f}")).encode()
