"""Sends pictures to the page: small enough to be quick, and in full detail where it zooms in."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from flask import Response, request

from detector.core.arrays import Pixels
from detector.core.errors import DetectError
from detector.core.parsing import four_numbers
from detector.media.images import encode_image, read_image, read_preview
from detector.viz.draw import fitted, region

SIDE = 2048  # pixels, the most that is sent
DRAFT_SIDE = 1000  # a JPEG may be decoded at a fraction of its size, down to this shorter side


def picture(read: Callable[[bool], Pixels]) -> Response:
    """Answer with the picture, or with its part `?region=x1,y1,x2,y2`.

    `read` is told whether every pixel is needed, or a smaller version will do.
    """
    if wanted := request.args.get("region"):
        box = four_numbers({"region": wanted.split(",")}, "region", "The request")
        if not (pixels := region(read(True), np.array(box))).size:
            raise DetectError("That region is outside the picture.")
    else:
        pixels = read(False)
    return Response(encode_image(small(pixels), ".jpg", 90), mimetype="image/jpeg")


def small(pixels: Pixels) -> Pixels:
    return fitted(pixels, SIDE) if max(pixels.shape) > SIDE else pixels


def photo(path: Path, whole: bool) -> Pixels:
    """Read a photo. The last few are kept, for as long as their files do not change."""
    return (_whole if whole else _preview)(path, path.stat().st_mtime_ns)


@lru_cache(1)
def _whole(path: Path, _changed: int) -> Pixels:
    return read_image(path)


@lru_cache(4)
def _preview(path: Path, _changed: int) -> Pixels:
    return small(read_preview(path, DRAFT_SIDE))
