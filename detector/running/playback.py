"""A clip's finished records go to the outputs, and its frames to the copy and the window."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.core.arrays import Boxes, Pixels
from detector.core.detections import Detections
from detector.core.files import Scratch, free_name, writing
from detector.media.frames import Clip, Frame, Outage, Writer
from detector.media.sources import Source
from detector.results.records import Record
from detector.running.events import Outcome, Scan
from detector.running.outputs import Outputs, encode_crops
from detector.running.review import ClipReview, Doubt
from detector.viz.covers import with_covers
from detector.viz.draw import annotated

if TYPE_CHECKING:
    from detector.tracking.matching import Observed

ENCODER_QUEUE = 4


@dataclass(frozen=True)
class Shot:
    """A scanned frame on its way."""

    record: Record
    read: Callable[[], Pixels]
    observed: "Observed | None" = None
    hidden: Boxes | None = None
    weak: Detections | None = None
    """With `--blur`: the boxes to hide, and the candidates that a reviewer should know of."""


class Playback:
    def __init__(
        self, source: Source, outputs: Outputs, outcome: Outcome, stack: ExitStack
    ) -> None:
        self._source, self._outputs, self._outcome, self._stack = source, outputs, outcome, stack
        self._options, self._done = outputs.options, outputs.journal.last_frame(source.target)
        self._copier: _Copier | None = None
        self._zero: float | None = None
        self._review = review = ClipReview(source.name.as_posix())
        stack.callback(lambda: outputs.review(source, review.finish(outcome.hid)))

    def play(
        self, shots: Iterable[Shot | Outage], clip: Clip | None, frames: Iterator[Frame]
    ) -> Iterator[Scan | Outage]:
        """`frames` are `clip`'s, and may be none if no output needs them."""
        last, window = None, self._outputs.window
        for shot in shots:
            if isinstance(shot, Outage):
                yield shot
                if window:
                    window.wait(0)
            else:
                while (frame := next(frames, None)) and frame.index < (shot.record.frame or 0):
                    self._draw(clip, frame, last)  # boxes stay until the next scan
                if (shot.record.frame or 0) > self._done:
                    yield self._recorded(shot, frame)
                self._draw(clip, frame, last := shot)
            if window and window.closed:
                return
        for frame in frames:
            self._draw(clip, frame, last)

    def _recorded(self, shot: Shot, frame: Frame | None) -> Scan:
        record, outputs = shot.record, self._outputs
        cropped = self._options.crops and len(record.found)
        crops = encode_crops(frame.picture, record) if frame and cropped else []
        outputs.journal.live |= record.clock is not None
        outputs.add(record, self._source, crops, self._outcome)
        self._outcome.frames = (self._outcome.frames or 0) + 1
        return Scan.of(record, self._source, outputs.labels, shot.read)

    def _draw(self, clip: Clip | None, frame: Frame | None, shot: Shot | None) -> None:
        folder, window = self._options.out, self._outputs.window
        if not (clip and frame and shot and (folder or window)):
            return
        picture = self._picture(frame, shot)
        if folder:
            self._copier = self._copier or self._open_copy(clip, folder, frame)
            self._copier(frame, picture)
        if window and not window.closed:
            self._zero = self._zero or time.monotonic() - frame.time
            window.show(picture, 0 if clip.live else self._zero + frame.time - time.monotonic())

    def _picture(self, frame: Frame, shot: Shot) -> Pixels:
        found = shot.record.found
        if shot.hidden is None or shot.weak is None:
            picture = annotated(frame.pixels, found)
            if self._outputs.overlay:
                self._outputs.overlay(picture)
            return picture
        hidden = np.unique(np.vstack([shot.hidden, found.boxes]), axis=0)
        picture = with_covers(frame.pixels, hidden, self._options.blur_style)
        self._outcome.hid |= len(hidden) > 0
        self._review.see(picture, shot.record, Doubt.of(shot.weak, found, hidden), len(hidden) > 0)
        return picture

    def _open_copy(self, clip: Clip, folder: Path, first: Frame) -> "_Copier":
        name = folder / self._source.name.with_suffix(clip.copy_suffix)
        stamp = self._outputs.stamp(self._source, name, self._options.blur)
        start = first.time if first.index or clip.live else min(first.time, 0)
        scratch = self._stack.enter_context(closing(Scratch(path := free_name(name))))
        with writing(path):
            copier = _Copier(clip.writer(scratch.path, start, stamp), path)

        def finish() -> None:  # also after Ctrl-C: what there is of the copy plays
            copier.close()
            self._outcome.written = free_name(name)
            scratch.keep(self._outcome.written)

        self._stack.callback(finish)
        return copier


class _Copier:
    """A writer in a thread of its own, behind a short queue."""

    def __init__(self, writer: Writer, path: Path) -> None:
        self._writer, self._path, self._thread = writer, path, ThreadPoolExecutor(1)
        self._queue: deque[Future[None]] = deque()

    def __call__(self, frame: Frame, drawn: Pixels) -> None:
        self._queue.append(self._thread.submit(self._writer.write, frame, drawn))
        if len(self._queue) > ENCODER_QUEUE:
            with writing(self._path):
                self._queue[0].result()
            self._queue.popleft()  # only now, so that a failure also spoils `close`

    def close(self) -> None:
        self._queue.append(self._thread.submit(self._writer.close))
        self._thread.shutdown()
        with writing(self._path):
            for task in self._queue:
                task.result()
