"""The one sink for pictures: copies, crops, the pictures of a count, and the window of `--show`."""

import math
import os
import re
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.arrays import Pixels
from detector.core.files import writing
from detector.media.frames import Clip, Frame, Outage, Writer
from detector.media.images import encode_image
from detector.pipeline.frames import Canvas, FrameResult
from detector.pipeline.review import Review
from detector.pipeline.sinks import Sink
from detector.pipeline.sources import FrameSource
from detector.results.picture_folder import Original, PictureFolder
from detector.results.records import Record
from detector.viz.draw import fitted, sheet

if TYPE_CHECKING:
    from detector.media.viewer import Viewer

ENCODER_QUEUE = 4  # frames
WINDOW_WIDTH = 1280  # pixels, which several cameras share
PHOTO_SECONDS = 3600  # for which the window shows a photo: in effect, until a key is pressed


class PictureSink(Sink):
    """With `hidden` it takes only canvases that the step `hide` has covered.

    Crops are sharp by request, so their folder must be another. `mute` drops a copy's sound.
    """

    def __init__(
        self,
        stack: ExitStack,
        out: Path | None = None,
        crops: Path | None = None,
        show: bool = False,
        hidden: bool = False,
        mute: bool = False,
        resumed: bool = False,
    ) -> None:
        self.folder, self._hidden, self._mute = out and PictureFolder(out, hidden), hidden, mute
        self._crops = crops and PictureFolder(crops)
        self._window: Viewer | None = None
        if show:
            from detector.media import viewer

            self._window = stack.enter_context(closing(viewer.Viewer()))
        self._review = Review(self.folder, resumed) if self.folder and hidden else None
        if self._review:
            stack.callback(self._review.finish)
        self._copies: dict[FrameSource, tuple[_Copier, ExitStack]] = {}
        self._shown_since: dict[FrameSource, float] = {}
        self._cameras: dict[FrameSource, Pixels] = {}
        """The latest picture of each live source, for the window."""

    @property
    def window_closed(self) -> bool:
        return bool(self._window and self._window.closed)

    def add(self, source: FrameSource, result: FrameResult) -> None:
        if self._crops and result.record and result.crops:
            _save_crops(self._crops, result.record, source, result.crops)
        if not result.canvas:
            return
        canvas, frame, clip = self._checked(result.canvas), result.frame, source.clip
        if self.folder and canvas.file:
            self._save_photo(self.folder, source, *canvas.file)
        elif self.folder and clip and frame:
            if source not in self._copies:
                self._copies[source] = self._open_copy(self.folder, source, clip, frame)
            self._copies[source][0](frame, canvas.pixels)
        if self._window and source.live:
            self._cameras[source] = canvas.pixels
            self._window.show(self._all_cameras() if len(self._cameras) > 1 else canvas.pixels, 0)
        elif self._window and not self._cameras:
            seconds = frame.time if frame and clip else 0
            since = self._shown_since.setdefault(source, time.monotonic() - seconds)
            self._window.show(canvas.pixels, since + seconds - time.monotonic())

    def save(self, source: FrameSource, ending: str, picture: Canvas | bytes) -> None:
        """Write one more picture for a source. Bytes are a PNG that shows no photo."""
        if self.folder:
            if isinstance(picture, Canvas):
                picture = encode_image(self._checked(picture).pixels, Path(ending).suffix)
            name = source.origin.name.with_name(f"{source.origin.name.stem}-{ending}")
            original = source.original(ending)
            source.summary.written.append(self.folder.save(name, picture, original))

    def wait(self, source: FrameSource, outage: Outage) -> None:
        if self._window:
            self._window.wait(0)

    def end(self, source: FrameSource) -> None:
        self._shown_since.pop(source, None)
        self._cameras.pop(source, None)
        if source in self._copies:
            self._copies.pop(source)[1].close()

    def linger(self, source: FrameSource) -> None:
        """Leave a photo in the window until a key is pressed."""
        if (
            self._window
            and not (self._window.closed or source.clip or self._cameras)
            and source.summary.last
        ):
            self._window.wait(PHOTO_SECONDS)

    def _all_cameras(self) -> Pixels:
        columns = math.ceil(math.sqrt(len(self._cameras)))
        sources = sorted(self._cameras, key=lambda source: source.origin.position)
        pictures = [fitted(self._cameras[source], WINDOW_WIDTH // columns) for source in sources]
        return sheet(pictures, [source.summary.source for source in sources], columns)

    def _checked(self, canvas: Canvas) -> Canvas:
        if self._hidden and not canvas.hidden:
            raise RuntimeError("A sharp picture has reached the sink for hidden ones.")
        return canvas

    def _save_photo(
        self, folder: PictureFolder, source: FrameSource, name: Path, file: bytes
    ) -> None:
        original = Original(source.origin.target)
        # Boxes that mend some photos say nothing of the others, whose hidden copies must stay.
        if not (source.unlisted and folder.has_copy_of(original)):
            self._note(source, folder.save(name, file, original, _rank_of(source)))

    def _open_copy(
        self, folder: PictureFolder, source: FrameSource, clip: Clip, first: Frame
    ) -> "tuple[_Copier, ExitStack]":
        """Return a clip's copier, and a stack that finishes the copy when it is closed."""
        name = source.origin.name.with_suffix(clip.copy_suffix)
        start = first.time if first.index or clip.live else min(first.time, 0)

        def finish() -> None:  # also after Ctrl-C: what there is of the copy plays
            copier.close()
            original = source.original("{1:g} to {2:g} s".format(*source.sampling))
            copy = folder.keep_clip(scratch, name, original, _rank_of(source), source.ended)
            self._note(source, copy, clip.has_sound and not self._mute)

        with ExitStack() as stack, writing(path := folder.path / name):
            scratch = stack.enter_context(closing(folder.scratch(name)))
            copier = _Copier(clip.writer(scratch.path, start, self._mute), path)
            stack.callback(finish)
            return copier, stack.pop_all()

    def _note(self, source: FrameSource, copy: Path, sound: bool = False) -> None:
        source.summary.written.append(copy)
        if self._review and source.review:
            self._review.add(source.summary.source, copy, source.review.tiles(), sound)


def _rank_of(source: FrameSource) -> float | None:
    return max(source.review.tiles()).rank if source.review else None


def _save_crops(
    folder: PictureFolder, record: Record, source: FrameSource, crops: list[bytes]
) -> None:
    stem = os.fsencode("_".join(source.origin.name.with_suffix("").parts))[-150:].decode(
        errors="ignore"
    )
    stem += "" if record.frame is None else f"_{record.frame:06d}"
    for number, (crop, label) in enumerate(zip(crops, record.found.labels, strict=True), 1):
        plain = re.sub(r"[^\w -]", "_", label)[:60] or "_"
        if crop:
            folder.save(Path(plain, f"{stem}_{number}.jpg"), crop, Original(source.origin.target))


class _Copier:
    """It runs a clip's writer in a thread of its own, behind a short queue."""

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
