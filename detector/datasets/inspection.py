"""Decoding every image of a set once, to find those that are unreadable or there twice."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import ItemError
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.media.images import read_preview

_SIDE = 16
_SAME_WITHIN = 6  # grey levels, in every pixel of a thumbnail: re-encoding moves them less
_MOST_COMPARED = 50


def _thumbnail(path: Path) -> Array | str:
    try:
        grey = cv2.cvtColor(read_preview(path, 16 * _SIDE), cv2.COLOR_RGB2GRAY)
    except ItemError as error:
        return str(error)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def inspect_images(
    paths: list[Path], workers: Workers
) -> tuple[dict[Path, str], list[tuple[Path, Path]]]:
    """Why each unreadable image is, and (first, copy) for each duplicate.

    A copy may be re-encoded or resized. Thumbnails are compared when the light and dark of one of
    their four quarters' patterns agree, which keeps the work linear.
    """
    buckets: dict[tuple[int, bytes], list[tuple[Path, Array]]] = defaultdict(list)
    unreadable, duplicates = {}, []
    results = progress(workers.map(_thumbnail, paths), "Checking images", len(paths))
    for path, thumbnail in zip(paths, results, strict=True):
        if isinstance(thumbnail, str):
            unreadable[path] = thumbnail
            continue
        light = thumbnail > thumbnail.mean()
        ours = [buckets[k, np.packbits(light[k // 2 :: 2, k % 2 :: 2]).tobytes()] for k in range(4)]
        near = (other for bucket in ours for other in bucket[-_MOST_COMPARED:])
        same = (p for p, other in near if cv2.norm(thumbnail, other, cv2.NORM_INF) <= _SAME_WITHIN)
        if first := next(same, None):
            duplicates.append((first, path))
        else:
            for bucket in ours:
                bucket.append((path, thumbnail))
    return unreadable, duplicates
