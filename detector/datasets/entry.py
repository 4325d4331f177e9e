"""What every reader makes of one image's labels."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

UNNAMED = "object"
"""The label of a box whose file gives it none."""


def as_label(written: object) -> str:
    """A class's name, the same however its accents were composed."""
    return unicodedata.normalize("NFC", "" if written is None else str(written)).strip() or UNNAMED


@dataclass(frozen=True, slots=True)
class Mark:
    """One box, 0-based with the far edge excluded, and where it was written."""

    box: tuple[float, float, float, float]
    label: str
    where: str
    ignore: bool = False
    crowd: bool = False


@dataclass
class Entry:
    image: Path
    where: str
    marks: list[Mark] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    exhaustive: bool = True
    crop: bool = False
    clip: bool = False
    """The format's boxes are to be clipped to the image."""
    image_id: int | str | None = None
    split: str | None = None
