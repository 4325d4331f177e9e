"""The pipeline's sources. Each gives frames, with records that have no detections yet."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from detector.core.arrays import Pixels
from detector.core.errors import ItemError
from detector.core.progress import progress
from detector.media.feed import SEGMENT_SLACK, keeping_up, reconnecting
from detector.media.folders import is_image
from detector.media.frames import Clip, Frame, Outage, Page
from detector.media.image_files import NotAnImageError, open_image, pages_of
from detector.media.images import Picture, decode, read_image
from detector.media.sources import Source, Target
from detector.pipeline.edits import NO_EDITS
from detector.pipeline.frames import NOTHING, Canvas, FrameResult, Results, Summary
from detector.results.picture_folder import Original
from detector.results.records import Record

if TYPE_CHECKING:
    from detector.counting.counter import Counter
    from detector.media.clips import Replay
    from detector.pipeline.activity import Activity
    from detector.pipeline.review import SourceReview

F = TypeVar("F", bound=Frame | Outage)


class Sampling(NamedTuple):
    """Which frames of a clip are scanned."""

    every: int = 1
    start: float = 0.0
    end: float = math.inf


ALL_FRAMES = Sampling()


class FrameSource:
    """One source on its way through the pipeline. This base class has no frames."""

    clip: Clip | None = None
    """It is None for a photo, and for records whose video is not at hand."""
    timed = live = False
    recorded = False
    """Its detections are there already."""
    rereadable = False
    """Its frames can be decoded a second time."""
    unlisted = False
    """The file of `--proposals` does not mention it."""
    edits = NO_EDITS
    """What the user has corrected in its hiding."""
    ended = abandoned = False
    """All its frames have reached the sinks; or a sink has failed, and takes no more of them."""

    # The steps leave these for the sinks.
    review: "SourceReview | None" = None
    activity: "Activity | None" = None
    counter: "Counter | None" = None
    counted: FrameResult | None = None
    """A live frame that the counter has taken, and the sinks have not."""
    background: Canvas | None = None
    uncounted: str | None = None
    alone = False

    def __init__(self, origin: Source, sampling: Sampling = ALL_FRAMES) -> None:
        self.origin, self.sampling, self.summary = origin, sampling, Summary(origin.shown)
        self._stack = ExitStack()

    def open(self) -> None:
        """Get ready to read. The attributes above hold from then on."""
        if self.origin.fault:
            raise ItemError(self.origin.fault)

    def read(self, with_skipped: bool) -> Iterator[FrameResult | Outage]:
        """Yield the frames to scan, and `with_skipped` also those between them."""
        return iter(())

    def reader(self, result: FrameResult) -> Callable[[], Pixels]:
        """Return a function that gives a frame's pixels at any later time."""
        raise NotImplementedError

    def original(self, part: str) -> Original:
        """Say what one of its pictures is made from. A joined recording is not its first file."""
        return Original(self.origin.target, part + " joined" * self.origin.joined)

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """A failure in the block ends only this source, and goes into its summary."""
        name = self.summary.source
        try:
            yield
        except ItemError as error:
            self.summary.error = str(error) if name in str(error) else f"{name}: {error}"
        except MemoryError:
            self.summary.error = f"{name} is too large for the free memory."

    def decoded_again(self, results: Results) -> Results:
        """Give frames back to results that have let go of theirs, and add the skipped frames."""
        return with_frames(results, self._sampled(self._open_clip().frames()))

    def _opening(self) -> tuple[Target, bool]:
        """Return the arguments of `open_clip`."""
        return self.origin.target, is_image(Path(str(self.origin.target)))

    def _open_clip(self) -> Clip:
        from detector.media.clips import open_clip  # PyAV is slow to import

        clip = open_clip(*self._opening())
        clip.name += self.origin.mark
        return clip if clip.live else self._stack.enter_context(closing(clip))  # or its feed does

    def _sampled(self, frames: Iterable[F]) -> Iterator[F]:
        """A failure is noted and ends the frames, so that those under way are still written."""
        try:
            for frame in frames:
                if frame.time >= self.sampling.end:
                    return
                if frame.time >= self.sampling.start or not self.sampling.start:
                    yield frame
        except ItemError as error:
            self.summary.error = str(error)


def with_frames(results: Results, frames: Iterator[Frame]) -> Results:
    """Give each result its frame. The frames after the first result's that have none get one."""
    started = False
    for result in results:
        while (frame := next(frames, None)) and frame.index < result.index:
            yield from [FrameResult(frame.index, None, frame)] * started
        result.frame, started = frame, True
        yield result
    yield from (FrameResult(frame.index, None, frame) for frame in (frames if started else ()))


class ClipSource(FrameSource):
    """A video, a camera, a stream, or an image file with several frames (an `animation`).

    An interrupted run has recorded the frames up to `done`. With `again` they are scanned too.
    """

    def __init__(
        self,
        origin: Source,
        sampling: Sampling,
        animation: bool,
        retry: float,
        done: int,
        again: bool,
    ) -> None:
        super().__init__(origin, sampling)
        target, self.summary.frames = origin.target, 0
        self._target = target.absolute() if isinstance(target, Path) else target
        self._animation, self._retry, self._done, self._again = animation, retry, done, again
        self._replay: Replay | None = None
        self.stop = Event()
        """Another thread sets this to end a live source that is waiting for a frame."""

    def open(self) -> None:
        from detector.media.clips import Replay

        if self.clip:  # it was opened to see whether it is live
            return
        super().open()
        self.clip = clip = self._open_clip()
        self.timed, self.live, target = clip.timed, clip.live, self.origin.target
        self.sampling = self.sampling if clip.timed else ALL_FRAMES
        self.rereadable = not clip.live and (isinstance(target, str) or os.path.isfile(target))
        self._replay = Replay(self._target, self._animation) if self.rereadable else None

    def read(self, with_skipped: bool) -> Iterator[FrameResult | Outage]:
        due = connection = 0
        for frame in self._sampled(self._frames()):
            if isinstance(frame, Outage):
                yield frame
            elif frame.index >= due:
                due, gap = frame.index + self.sampling.every, frame.connection != connection
                connection, repeated = frame.connection, frame.index <= self._done
                name, time = self.summary.source, frame.time if self.timed else None
                record = Record(name, *frame.size, NOTHING, frame.index, time, frame.clock, gap)
                if self._again or not repeated:
                    yield FrameResult(frame.index, record, frame, repeated)
            elif with_skipped:
                yield FrameResult(frame.index, None, frame)

    def reader(self, result: FrameResult) -> Callable[[], Pixels]:
        from detector.media.clips import FrameReader, HeldFrame

        if self._replay:
            return FrameReader(self._replay, result.index, result.frame)
        assert result.frame is not None
        return HeldFrame(result.frame)

    def _opening(self) -> tuple[Target, bool]:
        return self._target if self.clip else self.origin.target, self._animation

    def _frames(self) -> Iterable[Frame | Outage]:
        clip = self.clip
        assert clip is not None
        frames: Iterable[Frame | Outage] = clip.frames()
        if clip.live:
            feed = reconnecting(clip, self._open_clip, self._retry)
            feed = keeping_up(feed, clip.name, SEGMENT_SLACK * clip.segmented, self.stop)
            frames = self._stack.enter_context(closing(feed))
        return progress(frames, self.origin.name.name, clip.length)


class JoinedSource(ClipSource):
    """The files of one recording, for `--join`."""

    def __init__(self, parts: Sequence[Source], sampling: Sampling) -> None:
        super().__init__(joined_origin(parts[0]), sampling, False, 0, -1, True)
        self._paths = [Path(str(part.target)) for part in parts]
        self.summary.source += f" to {parts[-1].name.name}" * (len(parts) > 1)

    def _open_clip(self) -> Clip:
        from detector.media.joined import Joined

        return self._stack.enter_context(closing(Joined(self._paths, self.summary.source)))


def joined_origin(first: Source) -> Source:
    return replace(first, name=first.name.with_stem(f"{first.name.stem}-joined"), joined=True)


class NotAPhotoError(Exception):
    """A file is an `animation`, or is no image at all and may be a video."""

    def __init__(self, animation: bool) -> None:
        super().__init__(animation)
        self.animation = animation


@dataclass
class LastImage:
    """It reads photos for records, and keeps only the last. Any thread may use it."""

    _last: tuple[Path, Pixels] | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastImage, ()

    def read(self, path: Path) -> Pixels:
        if not ((last := self._last) and last[0] == path):
            last = self._last = path, np.require(read_image(path), requirements="W")
        return last[1]


class PhotoSource(FrameSource):
    """A photo is a source of one frame. `path` is where a worker, on any machine, finds it."""

    def __init__(self, origin: Source, path: Path, upsampling: float, images: LastImage) -> None:
        super().__init__(origin)
        self._path, self._upsampling, self.images = path, upsampling, images
        self._whole_path, self._picture = path.absolute(), list[Picture]()

    def open(self) -> None:
        super().open()
        try:
            with open_image(self._path) as image:
                if len(pages_of(image)) <= 1:
                    self._picture.append(decode(image, self._path, self._upsampling))
        except NotAnImageError:
            if is_image(self._path):
                raise
            raise NotAPhotoError(animation=False) from None
        if not self._picture:
            raise NotAPhotoError(animation=True)

    def read(self, with_skipped: bool) -> Iterator[FrameResult | Outage]:
        page = Page(0, 0.0, self._picture.pop())
        yield FrameResult(0, Record(self.summary.source, *page.size, NOTHING), page)

    def reader(self, result: FrameResult) -> Callable[[], Pixels]:
        return partial(self.images.read, self._whole_path)
