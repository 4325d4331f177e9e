"""What `detect count --out` draws."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import cycle

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.counting.counter import Counts
from detector.counting.places import Line, Zone
from detector.viz.draw import PALETTE, WHITE, Colour, as_rgb, line_width, paste, tag

_COLOURS = (PALETTE[1], PALETTE[2], PALETTE[3], PALETTE[0], *PALETTE[4:])
_GRID_LINES = 16  # at most, along the longer side
_MOST_CAPTIONS = 12


def _coloured(shapes: Sequence[Line | Zone]) -> Iterator[tuple[Line | Zone, Colour]]:
    return zip(shapes, cycle(_COLOURS), strict=False)


def _labels_at(shape: Line | Zone, counts: Counts) -> list[str]:
    """Those that were seen there, or else the first."""
    keys = {*counts.tally.total.cells, *counts.inside, *(key[:2] for key in +counts.so_far)}
    return [x for x in counts.labels if (shape.name, x) in keys] or list(counts.labels)[:1]


def _write(
    canvas: Pixels, text: str, at: Sequence[float] | Array, colour: Colour, scale: int = 3
) -> int:
    """Moved as far as it must be to lie in the picture. Returns its height."""
    strip = tag(text, 9 + scale * line_width(canvas), colour)
    x, y = np.minimum(at, np.subtract(canvas.shape[1::-1], strip.shape[1::-1])).clip(0).astype(int)
    paste(canvas, strip, x, y)
    return len(strip)


def draw_places(canvas: Pixels, counts: Counts) -> None:
    """Each with its name, and a line with an arrow for "in"."""
    width, scale = line_width(canvas) + 1, np.divide(canvas.shape[1::-1], counts.size)
    for shape, colour in _coloured(counts.shapes):
        points = (shape.points * scale).round().astype(np.int32)
        cv2.polylines(canvas, [points], isinstance(shape, Zone), colour, width, cv2.LINE_AA)
        if isinstance(shape, Line) and (ends := shape.visible()) is not None:
            (dx, dy), middle = (shape.points[1] - shape.points[0]) / shape.length, ends.mean(axis=0)
            arrow = np.array([dy, -dx]) * 14 * width
            tail, tip = ((middle * scale + k * arrow).astype(int).tolist() for k in (0, 1))
            cv2.arrowedLine(canvas, tail, tip, colour, width, cv2.LINE_AA, 0, 0.3)
            _write(canvas, "in", tip + arrow / 3 - 3 * width, colour)
            points = ends[np.argsort(-ends[:, 1])] * scale
        _write(canvas, shape.name, points[np.argmax(points[:, 1])] - (0, 8 * width), colour)


def draw_counts(canvas: Pixels, counts: Counts) -> None:
    draw_places(canvas, counts)
    captions, top = [], 0
    for shape, colour in _coloured(counts.shapes):
        for label in _labels_at(shape, counts):
            inward, outward = (counts.so_far[shape.name, label, way] for way in (True, False))
            parts = [f"{counts.inside[shape.name, label]} inside"] * isinstance(shape, Zone)
            parts += [f"{inward} in, {outward} out"] * counts.timed
            name = shape.name[:20] + f", {label[:14]}" * (len(counts.labels) > 1)
            captions += [(f"{name}: {', '.join(parts)}", colour)] * bool(parts)
    if len(captions) > _MOST_CAPTIONS:
        captions[_MOST_CAPTIONS - 1 :] = [(f"and {len(captions) - _MOST_CAPTIONS + 1} more", WHITE)]
    for text, colour in captions:
        top += _write(canvas, text, (0, top), colour, scale=4)


def with_grid(photo: Pixels, counts: Counts) -> Pixels:
    """To read coordinates from."""
    least = max(photo.shape) / _GRID_LINES
    power = 10 ** max(math.floor(math.log10(least)), 0)
    step = next(k * power for k in (1, 2, 5, 10) if k * power >= least)
    ruled = photo.copy()
    ruled[::step], ruled[:, ::step] = 255, 255
    ruled[1::step], ruled[:, 1::step] = 0, 0
    canvas = np.asarray(cv2.addWeighted(photo, 0.5, ruled, 0.5, 0), np.uint8)
    for x in range(0, photo.shape[1], step):
        _write(canvas, str(x), (x, 0), WHITE, scale=1)
    for y in range(step, len(photo), step):
        _write(canvas, str(y), (0, y), WHITE, scale=1)
    draw_places(canvas, counts)
    return canvas


def with_map(photo: Pixels, counts: Counts) -> Pixels:
    """Where feet stood, from dark red for a moment to white for the longest."""
    seconds = cv2.GaussianBlur(counts.history.stood, (0, 0), 1.5)
    heat = np.sqrt(seconds / (seconds.max() or 1)).astype(np.float32)
    heat = np.asarray(cv2.resize(heat, photo.shape[1::-1]))
    colours = cv2.applyColorMap((60 + 195 * heat).astype(np.uint8), cv2.COLORMAP_HOT)[:, :, ::-1]
    grey, cover = as_rgb(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)), (4 * heat).clip(0, 0.9)
    canvas = np.asarray(cv2.blendLinear(colours, grey, cover, 1 - cover), np.uint8)
    draw_places(canvas, counts)
    _write(canvas, "Where they stood: red briefly, white longest", (0, 0), WHITE)
    return canvas


def plotted(counts: Counts) -> bytes:
    """A PNG of the crossings so far, and of the number in each zone, over time."""
    from detector.viz.plots import plot_over_time

    history, crossings, inside = counts.history, [], []
    for shape in counts.shapes:
        for label in _labels_at(shape, counts) or [""]:
            name = shape.name + f", {label}" * (len(counts.labels) > 1)
            inward, outward, number = history.series((shape.name, label))
            if isinstance(shape, Line):
                crossings += [(f"{name}: in", inward), (f"{name}: out", outward)]
            else:
                inside.append((name, number))
    times = history.times()
    when = [datetime.fromtimestamp(time) for time in times] if counts.clock else times
    panels = {"Crossings so far": crossings, "Number inside": inside}
    return plot_over_time(counts.source, when, "Time" if counts.clock else "Seconds", panels)
