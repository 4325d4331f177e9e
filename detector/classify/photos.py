"""Reading a folder of classes, or of geotagged photos."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detector.classify.describing import in_batches
from detector.core.arrays import Array
from detector.core.errors import DetectError, ItemError
from detector.core.parallel import Workers
from detector.core.progress import log, progress
from detector.media.folders import images_in, is_hidden, is_image, walk
from detector.media.gps import read_position
from detector.media.images import image_size, read_preview

PLACE = "place"
"""The one class of a model that guesses positions."""


@dataclass(frozen=True)
class Photos:
    folder: Path
    paths: list[Path]
    labels: list[str]
    sizes: list[tuple[int, int]]
    unreadable: list[str]
    positions: Array | None = None


def read_classes(folder: Path, split: str, workers: Workers) -> Photos:
    """One sub-folder a class. A folder that holds `train` and `test` stands for its `split`."""
    folder = _split_of(folder, split)
    classes = _subfolders(folder)
    if not classes:
        raise DetectError(
            f"{folder} has no sub-folders. Put each class's images in a folder of its name, "
            "or use --gps for geotagged photos."
        )
    if loose := len(images_in(folder)):
        log.warning("%d images lie in no class's folder, and are not used.", loose)
    listed = [(path, each.name) for each in classes for path in walk(each) if is_image(path)]
    photos = _readable(folder, listed, workers)
    empty = [each for each in classes if each.name not in set(photos.labels)]
    if empty and (split == "train" or not photos.paths):
        raise DetectError(
            f"The class folder {empty[0]} has no readable image. Fill it or remove it."
        )
    return photos


def read_places(folder: Path, split: str, workers: Workers) -> Photos:
    """The photos under `folder` that have a position."""
    folder = _split_of(folder, split)
    photos = _readable(folder, [(path, PLACE) for path in walk(folder) if is_image(path)], workers)
    positions = [read_position(path) for path in photos.paths]
    rows = [n for n, position in enumerate(positions) if position]
    if not rows:
        raise DetectError(f"No photo in {folder} has a GPS position in its EXIF.")
    if len(rows) < len(positions):
        log.warning("%d photos have no GPS position, and are not used.", len(positions) - len(rows))
    paths, sizes = [photos.paths[n] for n in rows], [photos.sizes[n] for n in rows]
    known = np.array([positions[n] for n in rows])
    return Photos(folder, paths, [PLACE] * len(rows), sizes, photos.unreadable, known)


def _subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise DetectError(f"There is no folder {folder}.")
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def _split_of(folder: Path, split: str) -> Path:
    named = {path.name.lower(): path for path in _subfolders(folder)}
    if "train" in named and len(named) > 1 and named.keys() <= {"train", "test", "val", "valid"}:
        return next(named[name] for name in (split, "val", "valid") if name in named)
    return folder


def _sizes(batch: list[tuple[Path, str]]) -> list[tuple[int, int] | str]:
    results: list[tuple[int, int] | str] = []
    for path, _ in batch:
        try:
            read_preview(path, 8)
            results.append(image_size(path))
        except ItemError as error:
            results.append(str(error))
    return results


def _readable(folder: Path, listed: list[tuple[Path, str]], workers: Workers) -> Photos:
    photos, batches = Photos(folder, [], [], [], []), list(in_batches(listed))
    results = progress(workers.map(_sizes, batches), "Checking images", len(batches))
    for (path, label), size in zip(
        listed, (size for sizes in results for size in sizes), strict=True
    ):
        if isinstance(size, str):
            log.warning("%s", size)
            photos.unreadable.append(size)
        else:
            photos.paths.append(path)
            photos.labels.append(label)
            photos.sizes.append(size)
    return photos
