"""What every source of moving pictures gives: frames in order, with their times."""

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
    index: int
    time: float
    """In seconds. It rises from each frame to the next."""
    clock: float | None = field(default=None, kw_only=True)
    """When a live source's frame came, as from `time.time`."""
    connection: int = field(default=0, kw_only=True)
    """How often that source had dropped by then."""
    mark: tuple[int, int] | None = field(default=None, kw_only=True)
    """In a segmented stream: its own timestamp and checksum, which tell it if it comes again."""

    @property
    @abstractmethod
    def pixels(self) -> Pixels:
        """RGB, as a viewer shows it."""

    @property
    def picture(self) -> Picture:
        return Picture(self.pixels)

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def brightness(self) -> Pixels:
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
    """In place of a frame: the live source is still down."""

    time: float
    clock: float


class Writer(Protocol):
    """Makes a clip's copy."""

    def write(self, frame: Frame, drawn: Pixels) -> None: ...

    def close(self) -> None: ...


class Clip(ABC):
    """A video, stream, camera, animation or file of pages."""

    name: str
    rate: Fraction
    length: int | None = None
    """In frames, if it is stated."""
    seconds: float | None = None
    """Its stated length."""
    has_sound = False
    """Whether its copy can have any."""
    live = False
    """It does not wait, and has no end."""
    segmented = False
    """Its frames come in bursts, and the last bursts come again when it is opened again."""
    timed = True
    """False for pages, which have nothing to do with each other."""
    copy_suffix = ".mp4"

    @abstractmethod
    def frames(self) -> Iterator[Frame]:
        """Every frame that can be read; then an `ItemError` if some could not."""

    @abstractmethod
    def writer(self, path: Path, start: float, mute: bool) -> Writer:
        """For the copy from `start` seconds on."""

    @abstractmethod
    def close(self) -> None: ...
