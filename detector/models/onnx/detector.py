"""Runs a YOLO graph on a picture: whole, and in overlapping tiles if objects are small."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes, Pixels
from detector.core.detections import Detections
from detector.core.errors import DetectError
from detector.core.jit import kernel
from detector.core.parallel import map_in_threads
from detector.core.progress import log
from detector.features.pyramid import rescale
from detector.media.image_files import require_within_limit
from detector.models.base import Detector, SearchLimits
from detector.models.network.graph import Program
from detector.models.nms import suppress
from detector.models.onnx.layouts import LOWEST_SCORE, Layout, Size

SMALLEST = 24  # the height in the graph's input from which objects are found well; more is slower
SIZE_SLACK = 0.85  # a box is kept from this share of `min_size`
NMS_IOU = 0.5
GREY = 114  # the makers pad pictures with this
TILE_OVERLAP = 0.25  # of a tile's side. Every object up to this size is whole in some tile
CUT = 0.01  # of a tile's side. A box this near to an inner edge is of an object that the edge cuts


class Input(NamedTuple):
    """What a graph takes."""

    size: Size
    dtype: str
    batch: int = 1
    channels: int = 3
    stride: int = 0
    """If this is not 0, the graph takes any multiple of it, and `size` is the largest to use."""


class Tile(NamedTuple):
    """A part of a picture, and the factor by which it is resized for the graph."""

    left: int
    top: int
    right: int
    bottom: int
    scale: float


@dataclass(frozen=True, eq=False, kw_only=True)
class OnnxDetector(Detector):
    """An outside model. Its scores are its makers', and are not calibrated chances."""

    program: Program
    input: Input
    layout: Layout
    names: tuple[str, ...]
    """The name of each class in the graph's output. Two classes may share one."""
    min_size: float = SMALLEST
    threshold: float = 0.25
    _warned: set[str] = field(default_factory=set)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.names))

    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        height, width = pixels.shape[:2]
        tiles = list(self._tiles(width, height, limits))
        run = partial(self._in_tile, pixels, threads if len(tiles) == 1 else 1)
        parts = map_in_threads(run, tiles, min(threads, len(tiles)))
        boxes, scores, classes = map(np.concatenate, zip(*parts, strict=True))
        widths, heights = geometry.sizes(boxes).T
        kept = (widths >= 1) & (heights >= max(SIZE_SLACK * (limits.min_size or 0), 1))
        rows = np.flatnonzero(kept & (heights <= limits.max_size) & (scores >= LOWEST_SCORE))
        if len(tiles) > 1 or not self.layout.suppressed:
            # Each class gets a square of its own, so that one call suppresses within each.
            x, y = np.divmod(classes[rows, None], math.isqrt(len(self.names)) + 1)
            apart = boxes[rows] + (x * (1, 0, 1, 0) + y * (0, 1, 0, 1)) * (max(width, height) + 1)
            rows = rows[suppress(apart, scores[rows], 1.0, iou=NMS_IOU)[0]]
        else:
            rows = rows[np.argsort(-scores[rows], kind="stable")]
        rows = rows[limits.in_regions(boxes[rows], heights[rows])]
        return Detections(boxes[rows], scores[rows].clip(0, 1), self._names[classes[rows]])

    def min_size_in(self, width: int, height: int, max_size: float = math.inf) -> float:
        return SMALLEST / self._fitting(width, height)

    def upsampling(self, min_size: float | None = None) -> float:
        return SMALLEST / min_size if min_size else 1.0

    def sizes(self) -> str:
        return f"from {self.min_size_in(640, 480):.0f} px high at 640x480, by the picture's size"

    def design(self) -> list[str]:
        (width, height), free = self.input.size, "up to " * bool(self.input.stride)
        return [
            f"Outside model: {self.layout.name}, on {free}{width}x{height} px of {self.input.dtype}"
        ]

    def _fitting(self, width: int, height: int) -> float:
        """Return the scale at which a whole picture just fits the graph's input."""
        return min(self.input.size[0] / width, self.input.size[1] / height)

    def _tiles(self, width: int, height: int, limits: SearchLimits) -> Iterator[Tile]:
        """Yield the whole picture, and tiles at each finer scale that `min_size` calls for."""
        fitting, scale = self._fitting(width, height), self.upsampling(limits.min_size)
        yield Tile(0, 0, width, height, fitting)
        require_within_limit(width * scale, height * scale, "Upsampled for this --min-size, it")
        while limits.min_size and scale > fitting * 1.01:
            spans = []
            for whole, side in zip((width, height), self.input.size, strict=True):
                part = min(max(int(side / scale), 1), whole)
                count = math.ceil((whole - part) / (part * (1 - TILE_OVERLAP))) + 1
                spans.append(
                    [(x, x + part) for x in np.linspace(0, whole - part, count).astype(int)]
                )
            yield from (Tile(x1, y1, x2, y2, scale) for (x1, x2), (y1, y2) in product(*spans))
            # The next scale takes over well before objects outgrow the overlap.
            scale /= max(TILE_OVERLAP * min(self.input.size) / SMALLEST / 1.5, 1.5)

    def _in_tile(self, pixels: Pixels, threads: int, tile: Tile) -> tuple[Boxes, Array, Array]:
        part = pixels[tile.top : tile.bottom, tile.left : tile.right]
        images, corner, zoom = letterboxed(part, tile.scale, self.input, self.layout.yolox)
        try:
            output = self.program(images, threads=threads)[0][0]
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise DetectError(f"The model failed: {str(error).splitlines()[0][:200]}") from error
        boxes, scores, classes = self.layout.decode(output, (images.shape[3], images.shape[2]))
        if self.layout.suppressed:
            self._check_rows(len(output), scores, classes)
        size = part.shape[1::-1]
        boxes = geometry.clip((boxes - corner * 2) / (zoom * 2), *size)
        if size == pixels.shape[1::-1]:
            return boxes, scores.astype(float), classes
        near = np.abs(boxes - (0, 0, *size)) <= CUT * np.array(size * 2)
        whole = ~(near & np.not_equal(tile[:4], (0, 0, *pixels.shape[1::-1]))).any(axis=1)
        return boxes[whole] + tile[:2] * 2, scores[whole].astype(float), classes[whole]

    def _check_rows(self, room: int, scores: Array, classes: Array) -> None:
        """A graph with its own NMS has room for only so many objects, and may hide its classes."""
        if len(classes) and not 0 <= classes.min() <= classes.max() < len(self.names):
            raise DetectError(
                f"The model found class {classes.max()}, and we know of only {len(self.names)}. "
                "List its classes, one per line, in a .names file of the same name beside it."
            )
        if room >= 100 and (scores >= self.threshold).sum() == room and "full" not in self._warned:
            self._warned.add("full")
            log.warning(
                "This model reports at most %d objects in one picture, and has reached that. "
                "Export it without NMS, or give a lower --min-size, which makes it scan in tiles.",
                room,
            )

    @cached_property
    def _names(self) -> Array:
        return np.array(self.names)


def letterboxed(
    pixels: Pixels, scale: float, given: Input, yolox: bool
) -> tuple[Array, tuple[int, int], tuple[float, float]]:
    """Resize a picture and pad it, as the makers do in training.

    It returns a batch of (channels, height, width), the picture's corner in it, and the exact
    factors on x and y.
    """
    before = pixels.shape[1::-1]
    after = tuple(min(max(round(before[k] * scale), 1), given.size[k]) for k in (0, 1))
    if scale < 0.5:  # halving first keeps aliasing out
        pixels = rescale(pixels, 2.0 ** math.ceil(math.log2(scale)))
    if pixels.shape[1::-1] != after:
        pixels = np.asarray(cv2.resize(pixels, after), np.uint8)
    if given.channels == 1:
        pixels = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[:, :, None], np.uint8)
    size = [side + -side % given.stride for side in after] if given.stride else given.size
    left, top = (0 if yolox else (size[k] - after[k]) // 2 for k in (0, 1))
    images = np.empty((given.batch, given.channels, size[1], size[0]), given.dtype)
    table = _table(given.dtype, 1 if yolox else 255)
    planes = np.array([2, 1, 0] if yolox and given.channels == 3 else [0, 1, 2])
    pixels = np.require(pixels, requirements=["C", "W"])  # so that it is compiled only once
    _fill(pixels, table, planes, left, top, images[0].view(table.dtype))
    images[1:] = images[0]
    return images, (left, top), (after[0] / before[0], after[1] / before[1])


@cache
def _table(dtype: str, divisor: int) -> Array:
    """Return the bits of each byte's value. They are integers, because numba has no float16."""
    values = (np.arange(256) / divisor).astype(dtype)
    return values.view(f"u{values.itemsize}")


@kernel
def _fill(pixels: Pixels, table: Array, planes: Array, left: int, top: int, image: Array) -> None:
    """Write each channel's values, looked up in `table`, to its plane, with grey around them."""
    rows, cols, channels = pixels.shape
    for y in range(image.shape[1]):
        for channel in range(channels):
            line = image[planes[channel], y]
            if not top <= y < top + rows or cols < len(line):
                line.fill(table[GREY])
            if top <= y < top + rows:
                source, target = pixels[y - top], line[left:]
                for x in range(cols):
                    target[x] = table[source[x, channel]]
