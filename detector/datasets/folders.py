"""Images that their folder labels: negatives under `neg/`, and ready-cut crops under `pos/`."""

import re
from pathlib import Path

from detector.datasets.entry import UNNAMED, Entry, Mark
from detector.media.images import image_size

_NEGATIVE = re.compile(r"neg|negatives?|backgrounds?|non[-_]\w+", re.IGNORECASE)
_POSITIVE = re.compile(r"pos|positives?", re.IGNORECASE)
# INRIA's crops hold a 96 px person in the middle, with context around.
_INRIA_CROPS = ((96, 160), (70, 134), (64, 128))
_INRIA_PERSON = (0.36 * 96, 96)


def _folders(image: Path, root: Path) -> tuple[str, ...]:
    return (root.resolve().name, *image.relative_to(root).parts[:-1])


def is_negative(image: Path, root: Path) -> bool:
    return any(_NEGATIVE.fullmatch(name) for name in _folders(image, root))


def crop_label(image: Path, root: Path) -> str | None:
    """The class of a crop under `pos/`, or under `face/` beside `non-face/`; else None."""
    if any(_POSITIVE.fullmatch(name) for name in _folders(image, root)):
        return UNNAMED
    folder = image.absolute().parent
    beside = any(folder.with_name(f"non{dash}{folder.name}").is_dir() for dash in "-_")
    return folder.name if beside else None


def read_crop(image: Path, label: str) -> list[Entry]:
    size = width, height = image_size(image)
    inner_width, inner_height = _INRIA_PERSON if size in _INRIA_CROPS else size
    x, y = (width - inner_width) / 2, (height - inner_height) / 2
    return [
        Entry(
            image, str(image), [Mark((x, y, width - x, height - y), label, str(image))], crop=True
        )
    ]
