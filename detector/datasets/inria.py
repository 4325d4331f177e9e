"""Special cases for the INRIA Person data set."""

import re
from pathlib import Path

_CROPS = ((96, 160), (70, 134))
_WINDOW = (64, 128)  # other data sets use this size too
_PERSON = (0.36 * 96, 96)


def photo_folders(root: Path) -> list[Path]:
    """Return `Train` and `Test` if `root` is INRIA's root. Its other folders hold their crops."""
    children = [child for child in sorted(root.iterdir()) if child.is_dir()]
    splits = [
        child
        for child in children
        if child.name.lower() in ("train", "test")
        if {"pos", "annotations"} <= {part.name.lower() for part in child.iterdir()}
    ]
    return splits if splits and any("h96" in child.name.lower() for child in children) else []


def object_in_crop(image: Path, size: tuple[int, int]) -> tuple[float, float] | None:
    """Return the size of the person in an INRIA crop, or None for any other image.

    INRIA's crops have a 96 px person in the middle, with context around.
    """
    ours = size in _CROPS or (
        size == _WINDOW and re.search("h96|inria.?person", str(image.absolute()), re.I)
    )
    return _PERSON if ours else None


def leaves_objects_out(database: str) -> bool:
    """Check whether the data set is INRIA, where many small or occluded people have no box."""
    return "inria" in database.lower()
