"""Images that are labelled by their folder: negatives in `neg/`, and ready-cut crops in `pos/`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from detector.core.detections import UNNAMED
from detector.core.errors import ItemError
from detector.datasets import inria
from detector.datasets.entry import Entry, Mark, centred
from detector.media.images import image_size

_NEGATIVE = re.compile(r"neg|negatives?|backgrounds?|non[-_]\w+", re.IGNORECASE)
_POSITIVE = re.compile(r"pos|positives?", re.IGNORECASE)


def _names(folder: Path, root: Path) -> tuple[str, ...]:
    """Return the names of the folders from `root` down to `folder`."""
    below = folder.relative_to(root).parts if folder.is_relative_to(root) else (folder.name,)
    return Path(os.path.realpath(root)).name, *below


def is_negative(folder: Path, root: Path) -> bool:
    """Check whether the folder, or a parent up to `root`, has a name such as `neg`."""
    return any(_NEGATIVE.fullmatch(name) for name in _names(folder, root))


def _crop_label(folder: Path, root: Path) -> str | None:
    """Return the class of the crops in `pos/`, or in `face/` beside `non-face/`; otherwise None."""
    if any(_POSITIVE.fullmatch(name) for name in _names(folder, root)):
        return UNNAMED
    folder = folder.absolute()
    beside = any((folder.parent / f"non{dash}{folder.name}").is_dir() for dash in "-_")
    return folder.name if beside else None


def labelled_by_folder(
    images: Iterable[Path], root: Path, crops: bool
) -> Iterator[tuple[Path, str, Entry]]:
    """Yield each image that its folder labels, with "negatives" or "crops", and its entry."""
    negative, label_of = cache(is_negative), cache(_crop_label)
    for image in images:
        if negative(image.parent, root):
            yield image, "negatives", Entry(image.name, str(image))
        elif crops and (label := label_of(image.parent, root)):
            entry = Entry(image.name, str(image), crop=True)
            with suppress(ItemError):  # an unreadable image is reported when its sample is made
                size = width, height = image_size(image)
                box = centred(width / 2, height / 2, *(inria.object_in_crop(image, size) or size))
                entry.marks.append(Mark(box, label, str(image)))
            yield image, "crops", entry
