"""Drawing on pixels: boxes, and sheets of small pictures."""

from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import clip
from detector.core.detections import Detections
from detector.features.extractor import resize_to
from detector.viz.fonts import one_line, runs_of, usual_font

Colour = tuple[int, int, int]
PALETTE: tuple[Colour, ...] = (
    (0, 220, 110),
    (255, 190, 0),
    (70, 190, 255),
    (255, 120, 170),
    (190, 150, 255),
    (255, 140, 70),
)
WHITE: Colour = (255, 255, 255)
_MOST_LETTERS = 60


_font = cache(ImageFont.truetype)


@lru_cache(256)
def tag(text: str, size: int, colour: Colour) -> Pixels:
    """Render black text on a strip of colour."""
    text = one_line(text)[:_MOST_LETTERS]
    runs = [(part, _font(file, size)) for part, file in runs_of(text, _can_shape())]
    lefts = np.cumsum([3, *(font.getlength(part) for part, font in runs)]).tolist()
    image = Image.new("RGB", (int(lefts[-1]) + 3, size * 5 // 4 + 1), colour)
    baseline = _font(usual_font(), size).getmetrics()[0]
    for (part, font), left in zip(runs, lefts, strict=False):
        ImageDraw.Draw(image).text((left, baseline), part, "black", font, anchor="ls")
    return np.asarray(image)


@cache
def _can_shape() -> bool:
    return bool(features.check("raqm"))


def paste(canvas: Pixels, piece: Pixels, x: int, y: int) -> None:
    """Copy `piece` onto `canvas` at x, y, cutting off whatever does not fit."""
    part = canvas[y : y + len(piece), x : x + piece.shape[1]]
    part[:] = piece[: part.shape[0], : part.shape[1]]


def with_boxes(
    pixels: Pixels, boxes: Boxes, captions: Sequence[str], colours: Sequence[int]
) -> Pixels:
    """Return a copy with each box outlined and captioned. The first box lies on top."""
    canvas, thickness = pixels.copy(), line_width(pixels)
    for box, caption, number in reversed(list(zip(boxes, captions, colours, strict=True))):
        x1, y1, x2, y2 = box.round().astype(int).tolist()
        colour = PALETTE[number % len(PALETTE)]
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour, thickness)
        if caption:
            strip = tag(caption, 9 + 2 * thickness, colour)
            left = max(min(x1, canvas.shape[1] - strip.shape[1]), 0)
            paste(canvas, strip, left, max(y1 - len(strip), 0))
    return canvas


def annotated(pixels: Pixels, found: Detections) -> Pixels:
    """Return a copy that shows each box, label, id and score, coloured by id or else by class."""
    captions, colours = [], []
    for each in found:
        track = "" if each.id is None else f" #{each.id}"
        captions.append(f"{each.label}{track} {each.score:.2f}")
        colours.append((each.class_id or 0) if each.id is None else each.id)
    return with_boxes(pixels, found.boxes, captions, colours)


def line_width(pixels: Pixels) -> int:
    return max(round(max(pixels.shape) / 400), 1)


def region(pixels: Pixels, box: Array) -> Pixels:
    """Return a view of the whole pixels that `box` touches."""
    x1, y1, x2, y2 = clip(box[None], *pixels.shape[1::-1])[0]
    return pixels[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]


def as_rgb(picture: Array) -> Pixels:
    return np.repeat(picture[:, :, None], 3, axis=2) if picture.ndim == 2 else picture


def resized(picture: Array, width: int, height: int) -> Pixels:
    return as_rgb(resize_to(picture, width, height))


def fitted(picture: Array, side: int) -> Pixels:
    """Resize a picture so that its longer side is `side`."""
    scale = side / max(picture.shape[:2])
    return resized(picture, round(picture.shape[1] * scale), round(picture.shape[0] * scale))


def sheet(
    pictures: Sequence[Array], captions: Sequence[str] = (), columns: int = 0, gap: int = 6
) -> Pixels:
    """Lay out pictures in rows on white, each under its caption. The default is one row."""
    columns = min(columns or len(pictures), len(pictures))
    strips = [tag(caption, 12, WHITE) for caption in captions]
    top = len(strips[0]) if strips else 0
    width = max(picture.shape[1] for picture in [*pictures, *strips]) + gap
    height = max(len(picture) for picture in pictures) + top + gap
    rows = -(-len(pictures) // columns)
    canvas = np.full((rows * height + gap, columns * width + gap, 3), 255, np.uint8)
    for n, picture in enumerate(pictures):
        x, y = gap + n % columns * width, gap + n // columns * height
        paste(canvas, as_rgb(picture), x, y + top)
        if strips:
            paste(canvas, strips[n], x, y)
    return canvas
