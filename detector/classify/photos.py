"""Reading a folder of classes, or of geotagged photos."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from detector.classify.describing import in_batches
from detector.classify.geography import read_position
from detector.core.arrays import Array
from detector.core.errors import DetectError, ItemError, counted
from detector.core.parallel import Workers
from detector.core.progress import log, progress
from detector.core.splits import TRAIN, chosen, splits_among
from detector.media.folders import images_in, is_hidden, is_picture, walk
from detector.media.images import image_size, read_preview

GPS_LABEL = "place"
"""The name of the only class of a model that estimates positions."""


@dataclass(frozen=True)
class Photos:
    """The readable photos of a folder, as parallel lists, and a message for each unreadable one."""

    folder: Path
    paths: list[Path]
    labels: list[str]
    sizes: list[tuple[int, int]]
    unreadable: list[str]
    positions: Array | None = None


def read_classes(folder: Path, split: str, workers: Workers) -> Photos:
    """Read one sub-folder per class. If `folder` holds splits, read those that serve `split`."""
    folder, parts = _parts_for(folder, split, of_classes=True)
    classes = [each for part in parts for each in _subfolders(part)]
    if not classes:
        raise DetectError(
            f"{folder} has no sub-folders. Put each class's images in a folder of its name, "
            "or use --gps for geotagged photos."
        )
    if loose := sum(len(images_in(part)) for part in parts):
        log.warning("Not used, as they lie in no class's folder: %s.", counted(loose, "image"))
    listed = [(path, each.name) for each in classes for path in _pictures(each)]
    photos = _readable(folder, listed, workers)
    empty = [each for each in classes if each.name not in set(photos.labels)]
    if empty and (split == "train" or not photos.paths):
        first = empty[0]
        raise DetectError(f"The class folder {first} has no readable image. Fill it or remove it.")
    return photos


def read_geotagged(folder: Path, split: str, workers: Workers) -> Photos:
    """Read the photos under `folder` that have a GPS position."""
    folder, parts = _parts_for(folder, split, of_classes=False)
    photos = _readable(folder, [(p, GPS_LABEL) for part in parts for p in _pictures(part)], workers)
    positions = [read_position(path) for path in photos.paths]
    rows = [n for n, position in enumerate(positions) if position]
    if not rows:
        raise DetectError(f"No photo in {folder} has a GPS position in its EXIF.")
    if len(rows) < len(positions):
        log.warning("%d photos have no GPS position, and are not used.", len(positions) - len(rows))
    paths, sizes = [photos.paths[n] for n in rows], [photos.sizes[n] for n in rows]
    known = np.array([positions[n] for n in rows])
    return Photos(folder, paths, [GPS_LABEL] * len(rows), sizes, photos.unreadable, known)


def _subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise DetectError(f"There is no folder {folder}.")
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def _pictures(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if is_picture(path)]


def _parts_for(folder: Path, purpose: str, of_classes: bool) -> tuple[Path, list[Path]]:
    """Return the folder that holds all the folders to read, and a list of those.

    A folder named `train` beside one named `bus` is a class, not a split.
    """
    children = _subfolders(folder)
    nested = [child.name for child in children if not of_classes or _subfolders(child)]
    splits = splits_among(nested)
    if not splits or (set(splits.values()) == {TRAIN} and len(splits) < len(children)):
        return folder, [folder]
    wanted = chosen({splits.get(name) for name in nested}, purpose)
    if not wanted:
        raise DetectError(f"{folder} holds only a test split. Name that folder to train on it.")
    parts = [folder / name for name in nested if splits.get(name) in wanted]
    for part in children:
        if part not in parts:
            log.info("Leaving out %s (%s).", part, counted(len(_pictures(part)), "image"))
    return parts[0] if len(parts) == 1 else folder, parts


def _sizes(batch: list[tuple[Path, str]]) -> list[tuple[int, int] | str]:
    """Return each image's size, or the reason why it cannot be read."""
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
    for (path, label), size in zip(listed, chain.from_iterable(results), strict=True):
        if isinstance(size, str):
            log.warning("%s", size)
            photos.unreadable.append(size)
        else:
            photos.paths.append(path)
            photos.labels.append(label)
            photos.sizes.append(size)
    return photos
