"""Draws the pictures of `detect count --out`."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import cycle

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.counting.counter import Counter
from detector.counting.lines_and_zones import Line, Zone
from detector.viz.draw import PALETTE, WHITE, Colour, as_rgb, line_width, paste, tag

_COLOURS = (PALETTE[1], PALETTE[2], PALETTE[3], PALETTE[0], *PALETTE[4:])
_GRID_LINES = 16  # at most, along the longer side
_MOST_CAPTIONS = 12


def _coloured(shapes: Sequence[Line | Zone]) -> Iterator[tuple[Line | Zone, Colour]]:
    return zip(shapes, cycle(_COLOURS), strict=False)


def _labels_at(shape: Line | Zone, counter: Counter) -> list[str]:
    """Return the classes that were seen at a line or zone, or else the first class."""
    keys = {*counter.tally.total.cells, *counter.inside, *(key[:2] for key in +counter.so_far)}
    return [x for x in counter.labels if (shape.name, x) in keys] or list(counter.labels)[:1]


def _write(
    canvas: Pixels, text: str, at: Sequence[float] | Array, colour: Colour, scale: int = 3
) -> int:
    """Write a caption, moved as far as it must be to lie in the picture. Return its height."""
    strip = tag(text, 9 + scale * line_width(canvas), colour)
    x, y = np.minimum(at, np.subtract(canvas.shape[1::-1], strip.shape[1::-1])).clip(0).astype(int)
    paste(canvas, strip, x, y)
    return len(strip)


def draw_shapes(canvas: Pixels, counter: Counter) -> None:
    """Draw each line and zone with its name. A line gets an arrow for "in"."""
    width, scale = line_width(canvas) + 1, np.divide(canvas.shape[1::-1], counter.size)
    for shape, colour in _coloured(counter.shapes):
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


def draw_counts(canvas: Pixels, counter: Counter) -> None:
    draw_shapes(canvas, counter)
    captions, top = [], 0
    for shape, colour in _coloured(counter.shapes):
        for label in _labels_at(shape, counter):
            inward, outward = (counter.so_far[shape.name, label, way] for way in (True, False))
            parts = [f"{counter.inside[shape.name, label]} inside"] * isinstance(shape, Zone)
            parts += [f"{inward} in, {outward} out"] * counter.timed
            name = shape.name[:20] + f", {label[:14]}" * (len(counter.labels) > 1)
            captions += [(f"{name}: {', '.join(parts)}", colour)] * bool(parts)
    if len(captions) > _MOST_CAPTIONS:
        captions[_MOST_CAPTIONS - 1 :] = [(f"and {len(captions) - _MOST_CAPTIONS + 1} more", WHITE)]
    for text, colour in captions:
        top += _write(canvas, text, (0, top), colour, scale=4)


def with_grid(photo: Pixels, counter: Counter) -> Pixels:
    """Draw a pixel grid, from which the user can read coordinates."""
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
    draw_shapes(canvas, counter)
    return canvas


def with_map(photo: Pixels, counter: Counter) -> Pixels:
    """Draw where feet stood, from dark red for a moment to white for the longest."""
    seconds = cv2.GaussianBlur(counter.history.stood, (0, 0), 1.5)
    heat = np.sqrt(seconds / (seconds.max() or 1)).astype(np.float32)
    heat = np.asarray(cv2.resize(heat, photo.shape[1::-1]))
    colours = cv2.applyColorMap((60 + 195 * heat).astype(np.uint8), cv2.COLORMAP_HOT)[:, :, ::-1]
    grey, cover = as_rgb(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)), (4 * heat).clip(0, 0.9)
    canvas = np.asarray(cv2.blendLinear(colours, grey, cover, 1 - cover), np.uint8)
    draw_shapes(canvas, counter)
    _write(canvas, "Where they stood: red briefly, white longest", (0, 0), WHITE)
    return canvas


def plotted(counter: Counter) -> bytes:
    """Return a PNG of the crossings so far, and of the number in each zone, over time."""
    from detector.viz.plots import plot_over_time

    history, crossings, inside = counter.history, [], []
    for shape in counter.shapes:
        for label in _labels_at(shape, counter) or [""]:
            name = shape.name + f", {label}" * (len(counter.labels) > 1)
            inward, outward, number = history.series((shape.name, label))
            if isinstance(shape, Line):
                crossings += [(f"{name}: in", inward), (f"{name}: out", outward)]
            else:
                inside.append((name, number))
    times = history.times()
    when = [datetime.fromtimestamp(time) for time in times] if counter.clock else times
    panels = {"Crossings so far": crossings, "Number inside": inside}
    return plot_over_time(counter.source, when, "Time" if counter.clock else "Seconds", panels)
