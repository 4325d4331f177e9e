"""The pipeline's short steps. Each takes a source's frames in order, and yields them again."""

from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from detector.media.images import encode_image
from detector.pipeline.frames import NOTHING, Canvas, FrameResult, Results, delayed
from detector.pipeline.sources import FrameSource
from detector.results.records import Record
from detector.viz.draw import annotated, region

if TYPE_CHECKING:
    from detector.tracking.tracker import Tracker

BURST = 24  # frames that a file's tracker takes at once: each scan empties the CPU's caches

_PHOTOS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif")


def track(results: Results, tracker: "Tracker", live: bool) -> Results:
    """Replace each record's detections by its tracks."""
    from detector.tracking.matching import Observed

    def push(result: FrameResult) -> list[Record]:
        assert result.record is not None
        seen, result.observed = result.observed or Observed.of([result.record.found]), None
        return tracker.push(result.record, seen)

    bursts = iter(lambda: list(islice(results, 1 if live else BURST)), [])
    for result, record in delayed(
        chain.from_iterable(bursts), lambda r: r.record, push, tracker.flush
    ):
        result.record = record
        yield result


def without_frames(results: Results) -> Results:
    """Let go of the pixels. To decode them again costs less than to hold seconds of video."""
    for result in results:
        result.frame = None
        yield result


def crop(results: Results) -> Results:
    """Cut out and encode each detection, for `--crops`."""
    for result in results:
        if result.frame and result.record and len(result.record.found) and not result.repeated:
            picture = result.frame.picture
            parts = (region(picture.pixels, box) for box in result.record.found.boxes)
            result.crops = [
                encode_image(x, ".jpg", 95, picture.profile) if x.size else b"" for x in parts
            ]
        yield result


def start_canvas(results: Results) -> Results:
    """Give each frame a canvas, and the detections to show on it."""
    shown = NOTHING
    for result in results:
        result.shown = shown = result.record.found if result.record else shown
        result.canvas = Canvas(result.frame.pixels) if result.frame else None
        yield result


def annotate(results: Results, source: FrameSource) -> Results:
    """Draw the boxes, and the source's running counts if it is counted."""
    for result in results:
        if result.canvas:
            pixels = annotated(result.canvas.pixels, result.shown)
            if source.counter:
                from detector.counting.pictures import draw_counts

                draw_counts(pixels, source.counter)
            result.canvas = result.canvas._replace(pixels=pixels)
        yield result


def encode_photo(results: Results, name: Path) -> Results:
    """Encode a photo's copy: as a JPEG if it was one, and otherwise as a PNG."""
    for result in results:
        if result.canvas and result.frame:
            picture, given = result.frame.picture, name.suffix.lower()
            suffix = ".jpg" if given in _PHOTOS and picture.rgba is None else ".png"
            pixels = picture.redrawn(result.canvas.pixels)
            name = (
                name
                if given in (suffix, suffix.replace("jpg", "jpeg"))
                else name.with_suffix(suffix)
            )
            file = name, encode_image(pixels, suffix, profile=picture.profile)
            result.canvas = result.canvas._replace(file=file)
        yield result
