"""`run`, `count`, `draw` and `hide` for Python callers."""

import os
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import fields
from datetime import datetime
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Pixels
from detector.core.boxes import as_boxes
from detector.core.detections import Detections
from detector.core.errors import DetectError, listing, suggestion
from detector.core.files import as_path
from detector.media.images import ImageLike, swapped, to_pixels
from detector.models.store import ModelLike, is_in_memory, locate
from detector.pipeline import run as pipeline
from detector.pipeline.frames import RecordWithImage, Summary
from detector.pipeline.options import RunOptions
from detector.viz.covers import STYLES, with_covers
from detector.viz.draw import annotated

SourceLike = str | os.PathLike[str] | int
Models = ModelLike | Iterable[ModelLike] | None
Named = Mapping[str, object] | None

_PATHS = ("proposals", "classify", "out", "crops", "coco_ids", "boxes")


def run(
    source: SourceLike | Iterable[SourceLike], model: Models = None, **options: Any
) -> Generator[RecordWithImage]:
    """Yield a record for each image or frame. Each is scanned as it is asked for.

    `source` is a file, folder, URL or camera index, and `model` is a name, a file or a `Model`.
    Either may be a list. `options` are those of `detect run`. A source that fails raises
    `DetectError` once the rest are done.

    >>> [len(record.found) for record in detector.run("photo.jpg", "face")]
    [1]
    """
    if options.get("join"):
        raise DetectError("join is an option of count, and not of run.")
    events = pipeline.run(_source_names(source), _options(model, options))

    def records() -> Generator[RecordWithImage]:
        errors = list[str | None]()
        with closing(events):
            for event in events:
                if isinstance(event, RecordWithImage):
                    yield event
                elif isinstance(event, Summary):
                    errors.append(event.error)
        _raise(errors)

    scans = records()
    weakref.finalize(scans, events.close)  # at the latest as Python exits, while files still work
    return scans


def count(
    source: SourceLike | Iterable[SourceLike],
    model: Models = None,
    *,
    lines: Named = None,
    zones: Named = None,
    interval: float | None = None,
    csv: str | os.PathLike[str] | None = None,
    visits: str | os.PathLike[str] | None = None,
    started: str | datetime | None = None,
    on_row: Callable[[dict[str, Any]], object] | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return the rows of `detect count`'s table. `lines` and `zones` map names to coordinates.

    A live source has no end, so `on_row` gets each row as its interval ends. The other
    arguments are those of `run`.

    >>> detector.count("clip.mp4", "face", lines={"door": ("50%", 0, "50%", "100%")})[0]["out"]
    1
    """
    from detector.counting.counter import Counter
    from detector.pipeline.count import RETRY_SECONDS, Counting

    table, errors = list[dict[str, Any]](), list[str | None]()

    def take(rows: list[dict[str, Any]], _: bool) -> None:
        table.extend(rows)
        if on_row:
            for row in rows:
                on_row(row)

    files = [
        x if x is None else str(as_path(x, name)) for name, x in (("csv", csv), ("visits", visits))
    ]
    outputs = files[0], files[1], started, take, lambda totals: errors.append(totals.error)
    counting = Counting(Counter(lines, zones, interval), *outputs)
    pipeline.count(
        _source_names(source), _options(model, {"retry": RETRY_SECONDS} | options), counting
    )
    _raise(errors)
    return table


def draw(image: ImageLike, found: Detections, *, bgr: bool = False) -> Pixels:
    """Return a copy of the image with the boxes and captions of `detect run --out`.

    With `bgr`, an array comes and goes in OpenCV's order of colours.

    >>> detector.draw("photo.jpg", model.detect("photo.jpg")).dtype
    dtype('uint8')
    """
    if not isinstance(found, Detections):
        raise DetectError(f"draw takes Detections, not {type(found).__name__}.")
    drawn = annotated(to_pixels(image, bgr=bgr), found)
    return swapped(drawn) if bgr else drawn


def hide(
    image: ImageLike, found: Detections | ArrayLike, style: str = "box", *, bgr: bool = False
) -> Pixels:
    """Return a copy in which these detections or boxes are covered, as by `--blur-style`.

    >>> detector.hide("photo.jpg", [[0, 0, 50, 50]], "solid")[10, 10].tolist()
    [0, 0, 0]
    """
    if style not in STYLES:
        raise DetectError(f"There is no style '{style}'. {suggestion(str(style), STYLES)}")
    boxes = found.boxes if isinstance(found, Detections) else as_boxes(found)
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise DetectError("A box to hide is x1, y1, x2, y2, and does not end before it starts.")
    hidden = with_covers(to_pixels(image, bgr=bgr), boxes, style)
    return swapped(hidden) if bgr else hidden


def _source_names(source: Any) -> list[str]:
    one = isinstance(source, str | bytes | np.ndarray) or not isinstance(source, Iterable)
    names = []
    for each in [source] if one else source:
        if not isinstance(each, str | os.PathLike | Integral):
            raise DetectError(
                f"A source is a path, a URL or a camera's index, not {type(each).__name__}. "
                "For a picture in memory, use model.detect."
            )
        names.append(os.fspath(each) if isinstance(each, os.PathLike) else str(each))
    if not names:
        raise DetectError("There is no source.")
    return names


def _options(model: Any, given: dict[str, Any]) -> RunOptions:
    known = {field.name for field in fields(RunOptions)} - {"models", "review", "only"}
    for name in given.keys() - known:
        raise DetectError(f"There is no option '{name}'. {suggestion(name, known)}")
    given = {name: value for name, value in given.items() if value is not None}
    given |= {name: as_path(given[name], name) for name in _PATHS if name in given}
    if "json" in given:
        given["json"] = str(as_path(given["json"], "json"))
    labels = given.get("label", ())
    many = isinstance(labels, Iterable) and not isinstance(labels, str)
    given["label"] = tuple(map(str, labels if many else [labels]))
    given["blur"] = given.get("blur") or "blur_style" in given or "boxes" in given
    given["export"] = tuple((k, as_path(v, k)) for k, v in dict(given.get("export", ())).items())
    models = tuple(model if isinstance(model, list | tuple) else [model] * (model is not None))
    for each in models:
        if not is_in_memory(each):
            locate(each)
    return RunOptions(models, **given)


def _raise(errors: list[str | None]) -> None:
    if messages := list(filter(None, errors)):
        raise DetectError(listing(messages))
