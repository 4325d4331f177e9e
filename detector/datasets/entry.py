"""What every reader makes of one image's labels."""

from dataclasses import dataclass, field
from pathlib import Path

UNNAMED = "object"
"""The label of a box whose file gives it none."""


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
