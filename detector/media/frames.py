"""The interface of every clip: frames in order, with their times."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Protocol

from detector.core.arrays import Pixels
from detector.media.images import Picture


@dataclass(eq=False)
class Frame(ABC):
    """One frame of a clip."""

    index: int
    time: float
    """The time in seconds. It rises from each frame to the next."""
    clock: float | None = field(default=None, kw_only=True)
    """The `time.time()` at which a live source's frame arrived."""
    connection: int = field(default=0, kw_only=True)
    """The number of times that the live source had dropped before this frame."""
    mark: tuple[int, int] | None = field(default=None, kw_only=True)
    """The timestamp and checksum by which a segmented stream's repeated frame is recognised."""

    @property
    @abstractmethod
    def pixels(self) -> Pixels:
        """The RGB pixels, as a viewer shows them."""

    @property
    def picture(self) -> Picture:
        return Picture(self.pixels)

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def brightness(self) -> Pixels:
        """Return a cheap grey version of the frame."""
        return self.pixels[:, :, 1]


@dataclass(eq=False)
class Page(Frame):
    """A frame that comes from an image file."""

    decoded: Picture
    seconds: float = 0.0

    @property
    def pixels(self) -> Pixels:
        return self.decoded.pixels

    @property
    def picture(self) -> Picture:
        return self.decoded


@dataclass(frozen=True)
class Outage:
    """A stand-in for a frame, which says that the live source is still down."""

    time: float
    clock: float


class Writer(Protocol):
    """An object that writes a clip's copy, frame by frame."""

    def write(self, frame: Frame, drawn: Pixels) -> None: ...

    def close(self) -> None: ...


class Clip(ABC):
    """A video, stream, camera, animation or file of pages."""

    name: str
    rate: Fraction
    length: int | None = None
    """The number of frames, if the source states it."""
    seconds: float | None = None
    """The duration, if the source states it."""
    has_sound = False
    """Whether a copy of the clip can have sound."""
    live = False
    """True for a source that does not wait for its reader, and has no end."""
    segmented = False
    """True if frames come in bursts, of which the last are repeated after a reconnection."""
    timed = True
    """False for pages, which have nothing to do with each other."""
    copy_suffix = ".mp4"

    @abstractmethod
    def frames(self) -> Iterator[Frame]:
        """Yield every frame that can be read, and then raise `ItemError` if some could not."""

    def seek(self, seconds: float) -> bool:
        """Make the next `frames` begin near this time, if it can. Their indices then start at 0."""
        return False

    @abstractmethod
    def writer(self, path: Path, start: float, mute: bool) -> Writer:
        """Return a writer for the clip's copy from `start` seconds on."""

    @abstractmethod
    def close(self) -> None: ...
