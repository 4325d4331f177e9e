"""Decoding every image of a data set once, to find unreadable, duplicate and similar images."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import ItemError
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.media.images import read_preview

_PREVIEW, _SIDE, _COARSE_SIDE = 256, 48, 16  # pixels
_SAME_WITHIN = 6  # grey levels per pixel of a coarse thumbnail; re-encoding changes them less
_COPY_WITHIN = 20  # levels per pixel and channel, compared at up to half a preview's size
_MOST_COMPARED = 50
_LEAST_SCENE = 96  # pixels per side; smaller crops of one kind of object all look alike
_PAN = 10  # thumbnail pixels by which the camera may have moved
_SAME_SCENE = 0.8  # the lowest correlation between the fine detail of two thumbnails
_NEIGHBOURS = 4

Pair = tuple[Path, Path]
"""Two images, of which the first comes earlier in the data set."""


class Inspection(NamedTuple):
    """The problems that `inspect_images` found."""

    unreadable: dict[Path, str]
    """The reason why each of these images cannot be read."""
    duplicates: list[Pair]
    """The pairs that are the same image, possibly re-encoded or resized."""
    alike: list[Pair]
    """The pairs that differ but show the same scene, as the frames of a video do."""


class _Thumbnail(NamedTuple):
    """A small summary of an image, for comparing it with others."""

    grey: Array
    colours: Array | None
    """Percentiles of each channel, which survive a small camera move. None for a small crop."""


def inspect_images(paths: list[Path], workers: Workers) -> Inspection:
    """Find the unreadable, duplicate and similar images among `paths`.

    Each image is compared with only a few likely matches, which keeps the work linear.
    """
    results = progress(workers.map(_thumbnail, paths), "Checking images", len(paths))
    read = dict(zip(paths, results, strict=True))
    thumbnails = {path: each for path, each in read.items() if isinstance(each, _Thumbnail)}
    close = list(_nearly_equal(thumbnails))
    copies = [pair for pair, copy in zip(close, workers.map(_is_copy, close), strict=True) if copy]
    known = {later for _, later in copies}
    scenes = {p: t for p, t in thumbnails.items() if t.colours is not None and p not in known}
    alike = [*(pair for pair in close if pair[1] not in known), *_of_one_scene(scenes)]
    unreadable = {path: why for path, why in read.items() if isinstance(why, str)}
    return Inspection(unreadable, copies, list(dict.fromkeys(alike)))


def _thumbnail(path: Path) -> _Thumbnail | str:
    """Return the image's thumbnail, or the reason why it cannot be read."""
    try:
        pixels = read_preview(path, _PREVIEW)
    except ItemError as error:
        return str(error)
    small = _resized(pixels, _SIDE)
    colours = np.sort(small.reshape(-1, 3), axis=0)[_SIDE**2 // 8 :: _SIDE**2 // 4].ravel()
    is_scene = min(pixels.shape[:2]) >= _LEAST_SCENE
    return _Thumbnail(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), colours if is_scene else None)


def _resized(pixels: Array, side: int) -> Array:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def _nearly_equal(thumbnails: dict[Path, _Thumbnail]) -> Iterator[Pair]:
    """Yield the pairs whose coarse thumbnails are nearly equal.

    Each thumbnail is split into four interleaved quarters, and each quarter is hashed by its
    pattern of light and dark. Only images that share a hash are compared.
    """
    buckets: dict[tuple[int, bytes], list[tuple[Path, Array]]] = defaultdict(list)
    for path, thumbnail in thumbnails.items():
        coarse = _resized(thumbnail.grey, _COARSE_SIDE)
        light = coarse > coarse.mean()
        ours = [buckets[k, np.packbits(light[k // 2 :: 2, k % 2 :: 2]).tobytes()] for k in range(4)]
        near = (other for bucket in ours for other in bucket[-_MOST_COMPARED:])
        same = (p for p, other in near if cv2.norm(coarse, other, cv2.NORM_INF) <= _SAME_WITHIN)
        if first := next(same, None):
            yield first, path
        else:
            for bucket in ours:
                bucket.append((path, coarse))


def _is_copy(pair: Pair) -> bool:
    """Check whether two images have the same bytes, or nearly the same pixels."""
    if filecmp.cmp(*pair, shallow=False):
        return True
    a, b = (read_preview(path, _PREVIEW) for path in pair)
    side = max(min(*a.shape[:2], *b.shape[:2], _PREVIEW) // 2, 1)
    return cv2.norm(_resized(a, side), _resized(b, side), cv2.NORM_INF) <= _COPY_WITHIN


def _of_one_scene(scenes: dict[Path, _Thumbnail]) -> Iterator[Pair]:
    """Yield the pairs that show one scene, comparing only neighbours by name or by colour."""
    if len(scenes) < 2:
        return
    from scipy.spatial import KDTree

    paths, thumbnails = list(scenes), list(scenes.values())
    colours = np.array([each.colours for each in thumbnails], float)
    nearest = KDTree(colours).query(colours, min(_NEIGHBOURS + 1, len(paths)), eps=1)[1].tolist()
    pairs = {(min(a, b), max(a, b)) for a, row in enumerate(nearest) for b in row if a != b}
    for a, b in sorted(pairs | set(pairwise(range(len(paths))))):
        if _similarity(thumbnails[a].grey, thumbnails[b].grey) >= _SAME_SCENE:
            yield paths[a], paths[b]


def _similarity(a: Array, b: Array) -> float:
    """Return the best correlation of the fine detail in the middle of `a` with any part of `b`."""
    a, b = (cv2.GaussianBlur(x.astype(np.float32), (0, 0), 0.7) for x in (a, b))
    a, b = (x - cv2.blur(x, (7, 7)) for x in (a, b))
    if (middle := a[_PAN:-_PAN, _PAN:-_PAN]).std() < 0.2:
        return 0
    return float(cv2.matchTemplate(b, middle, cv2.TM_CCOEFF_NORMED).max())
