"""The stamp in each picture that we write, by which a later run knows it.

It says whether people were hidden, and how many folders above the copy one finds its original
too. A hidden copy also has a digest of its original, and its rank on the contact sheet.
"""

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
    hidden: bool = False
    up: int = FAR
    key: str = ""
    """The same in each hidden copy of one original."""
    rank: float | None = None

    @staticmethod
    def of(path: Path) -> "Stamp | None":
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
        """A JPEG or PNG with the stamp as a private part, which editors drop."""
        text = self._text()
        if file.startswith(b"\xff\xd8"):
            at = 4 + int.from_bytes(file[4:6])  # after JFIF's segment, which must be the first
            return file[:at] + b"\xff\xef" + struct.pack(">H", len(text) + 2) + text + file[at:]
        chunk = struct.pack(">I", len(text)) + b"deTC" + text
        chunk += struct.pack(">I", zlib.crc32(chunk[4:]))
        return file[:_PNG_HEADER] + chunk + file[_PNG_HEADER:]

    def append_to(self, path: Path) -> None:
        """An MP4 `free` box. Readers of GIF, PNG and TIFF never look past their own data."""
        with path.open("ab") as file:
            file.write(struct.pack(">I", len(self._text()) + 8) + b"free" + self._text())

    def _text(self) -> bytes:
        text = f"detect copy: {'hidden' if self.hidden else 'sharp'}, {self.up} up"
        text += f", of {self.key}" if self.key else ""
        return (text + ("" if self.rank is None else f", rank {self.rank:.3f}")).encode()
