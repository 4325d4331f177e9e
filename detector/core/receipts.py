"""Receipts: what we wrote into a folder, noted in a hidden file of that folder.

A CSV or a label file has no room for a mark, and still looks like ours after someone has corrected
it. Its receipt holds its digest. Receipts move with their folder when that is renamed or copied.
"""

import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError
from detector.core.files import append_lines

FILE = ".detect-receipts"

Receipt = dict[str, Any]


class Receipts:
    """Those of one folder: JSON lines, of which the last for a name holds. They are read once."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    def of(self, name: str) -> Receipt:
        """Empty for a file that we did not write here."""
        return self._by_name.get(name, {})

    def leave(self, name: str, **notes: object) -> None:
        with suppress(DetectError):  # a file with no receipt is never replaced, which is safe
            append_lines(self._path, json.dumps({"name": name} | notes).encode() + b"\n")

    @cached_property
    def _by_name(self) -> dict[str, Receipt]:
        receipts = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError, RecursionError):
                    receipt = json.loads(line)
                    receipts[receipt["name"]] = receipt
        return receipts


def receipt_of(path: Path) -> Receipt:
    real = Path(os.path.realpath(path))
    return Receipts(real.parent).of(real.name)


def leave_receipt(path: Path, **notes: object) -> None:
    real = Path(os.path.realpath(path))
    Receipts(real.parent).leave(real.name, **notes)
