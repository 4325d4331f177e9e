"""A clip's finished records go to the outputs, and its frames to the copy and the window."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.arrays import Pixels
from detector.core.files import writing
from detector.media.frames import Clip, Frame, Outage, Writer
from detector.media.sources import Source
from detector.results.picture_folder import Original, PictureFolder
from detector.results.records import Record
from detector.running.events import Outcome, Scan
from detector.running.hiding import Cover
from detector.running.outputs import Outputs, encode_crops
from detector.running.review import ClipReview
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
    cover: Cover | None = None


class Playback:
    """Of one clip, which is None if it is not at hand."""

    def __init__(
        self,
        source: Source,
        clip: Clip | None,
        outputs: Outputs,
        outcome: Outcome,
        stack: ExitStack,
    ) -> None:
        self._source, self._clip, self._outputs = source, clip, outputs
        self._outcome, self._stack, self._options = outcome, stack, outputs.options
        self._done = outputs.journal.last_frame(source.target)
        self._until = min(clip.seconds, self._options.end) if clip and clip.seconds else None
        self._copier: _Copier | None = None
        self._zero: float | None = None
        self._review, self._ended = ClipReview(source.name.as_posix()), False

    def play(
        self,
        shots: Iterable[Shot | Outage],
        frames: Iterator[Frame],
        covers: Iterator[Cover] | None = None,
    ) -> Iterator[Scan | Outage]:
        """`frames` are the clip's, and may be none if no output needs them. `covers` has one for
        each frame, where the shots do not."""
        last, window = None, self._outputs.window
        for shot in shots:
            if isinstance(shot, Outage):
                yield shot
                if window:
                    window.wait(0)
            else:
                while (frame := next(frames, None)) and frame.index < (shot.record.frame or 0):
                    self._draw(frame, _covered(last, covers))  # boxes stay until the next scan
                last = _covered(shot, covers) if frame else shot
                if last and (shot.record.frame or 0) > self._done:
                    yield self._recorded(last, frame)
                self._draw(frame, last)
            if window and window.closed:
                return
        for frame in frames:
            self._draw(frame, _covered(last, covers))
        self._ended = True

    def _recorded(self, shot: Shot, frame: Frame | None) -> Scan:
        record, outputs = shot.record, self._outputs
        cropped = self._options.crops and len(record.found)
        crops = encode_crops(frame.picture, record) if frame and cropped else []
        outputs.journal.live |= record.clock is not None
        outputs.add(record, self._source, crops, self._outcome)
        self._outcome.frames = (self._outcome.frames or 0) + 1
        return Scan(
            **vars(record),
            labels=outputs.labels,
            origin=self._source,
            read=shot.read,
            covered=shot.cover.including(record.found.boxes).boxes if shot.cover else None,
            until=self._until,
        )

    def _draw(self, frame: Frame | None, shot: Shot | None) -> None:
        clip, folder, window = self._clip, self._outputs.pictures, self._outputs.window
        if not (clip and frame and shot and (folder or window)):
            return
        picture = self._picture(frame, shot, clip)
        if folder:
            self._copier = self._copier or self._open_copy(clip, folder, frame)
            self._copier(frame, picture)
        if window and not window.closed:
            self._zero = self._zero or time.monotonic() - frame.time
            window.show(picture, 0 if clip.live else self._zero + frame.time - time.monotonic())

    def _picture(self, frame: Frame, shot: Shot, clip: Clip) -> Pixels:
        picture, found, overlay = frame.pixels, shot.record.found, self._outputs.overlay
        if self._options.blur:
            assert shot.cover is not None
            cover = shot.cover.including(found.boxes)
            picture = with_covers(picture, cover.boxes, self._options.blur_style)
            if self._outputs.review:
                self._review.see(picture, frame.index, frame.time if clip.timed else None, cover)
        if overlay or not self._options.blur:
            picture = annotated(picture, found)
        if overlay:
            overlay(picture)
        return picture

    def _open_copy(self, clip: Clip, folder: PictureFolder, first: Frame) -> "_Copier":
        name, options = self._source.name.with_suffix(clip.copy_suffix), self._options
        start = first.time if first.index or clip.live else min(first.time, 0)
        scratch = self._stack.enter_context(closing(folder.scratch(name)))
        with writing(path := folder.path / name):
            copier = _Copier(clip.writer(scratch.path, start, options.mute), path)

        def finish() -> None:  # also after Ctrl-C: what there is of the copy plays
            copier.close()
            original = Original(self._source.target, f"{options.start:g} to {options.end:g} s")
            tiles, outcome = self._review.finish(), self._outcome
            rank = max(tiles).rank if tiles else None
            outcome.written = folder.keep_clip(scratch, name, original, rank, self._ended)
            if self._outputs.review:
                sound = clip.has_sound and not options.mute
                self._outputs.review.add(outcome.source, outcome.written, tiles, sound)

        self._stack.callback(finish)
        return copier


def _covered(shot: Shot | None, covers: Iterator[Cover] | None) -> Shot | None:
    """The shot with the next frame's cover, if covers come apart from shots."""
    if covers is None:
        return shot
    cover = next(covers, None)
    return replace(shot, cover=cover) if shot and cover else None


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
        """It takes no new task, so that it also works while Python is exiting."""
        self._thread.shutdown()
        with writing(self._path):
            try:
                for task in self._queue:
                    task.result()
            except BaseException:
                with suppress(Exception):  # the first failure is the cause
                    self._writer.close()
                raise
            self._writer.close()
