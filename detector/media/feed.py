"""Live sources: dropping frames to keep up with one, and reconnecting when it fails."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count

from detector.core.errors import ItemError
from detector.core.progress import log
from detector.media.frames import Clip, Frame, Outage

RETRY_PAUSE = 0.5  # seconds
SEGMENT_SLACK = 3.0  # seconds that a frame may wait; a segmented stream lags far more anyway
CATCH_UP = 0.1  # after a burst, frames fall due this much faster than they were filmed
CLOCK_CATCH_UP = 0.01  # the same for their clock times, which measure dwell times
LONGEST_STEP = 10.0  # seconds between frames; more is a jump in the timestamps
_STOP_SECONDS = 1.0  # a reader thread that a silent source blocks is abandoned after this
_POLL_SECONDS = 0.2
_MARKS_KEPT = 20_000  # frames: more than a live playlist holds

Feed = Generator[Frame | Outage]


def reconnecting(clip: Clip, reopen: Callable[[], Clip], patience: float) -> Feed:
    """Yield the frames of a live `clip` and of its reconnections, numbered and timed as one.

    It closes each clip. It gives up after `patience` seconds without a frame, and it ends when a
    broadcast states that it has ended.
    """
    indices, connection, reason, seen = count(), 0, "", _Seen()
    shown, came, clock = 0.0, time.monotonic(), -math.inf  # of the last frame
    opened: Clip | None = clip
    while True:
        offset = None
        try:
            with closing(opened or reopen()) as current:
                for frame in seen.new_frames(current):
                    now, step = time.monotonic(), 0.0
                    if offset is None:
                        offset = shown + now - came - frame.time if connection else 0.0
                        if reason:
                            log.warning("%s is back after %.0f s.", clip.name, now - came)
                    else:
                        step = min(frame.time + offset - shown, LONGEST_STEP)
                    frame.time = shown = round(frame.time + offset, 6)
                    # The frames of a burst came at once, but were filmed apart.
                    clock = max(time.time(), clock + max(step * (1 - CLOCK_CATCH_UP), 1e-3))
                    frame.index, frame.connection, frame.clock = next(indices), connection, clock
                    came = now
                    yield frame
            return
        except ItemError as error:
            if offset is not None or not reason:
                reason, dropped, connection = str(error), time.monotonic(), connection + 1
                if patience:
                    log.warning("%s Opening it again.", reason)
        opened = None
        yield Outage(shown + time.monotonic() - came, max(time.time(), clock))
        if time.monotonic() - dropped >= patience:
            raise ItemError(reason + f" It did not come back in {patience:g} s." * (patience > 0))
        time.sleep(RETRY_PAUSE)


class _Seen:
    """A filter for the frames that a segmented stream repeats, as it reopens some segments back."""

    def __init__(self) -> None:
        self._marks = OrderedDict[tuple[int, int], None]()

    def new_frames(self, clip: Clip) -> Iterator[Frame]:
        # A broadcast that has ended is a file, which may go back to its very start.
        ended_at = next(reversed(self._marks))[0] if self._marks and not clip.live else -math.inf
        for frame in clip.frames():
            if frame.mark:
                if frame.mark in self._marks or frame.mark[0] <= ended_at:
                    continue
                self._marks[frame.mark] = None
                if len(self._marks) > _MARKS_KEPT:
                    self._marks.popitem(last=False)
            yield frame
        if not clip.segmented:
            raise ItemError(f"{clip.name} ended.")


class Schedule:
    """The times at which a live source's frames fall due.

    A frame is due when it arrives or, in a burst, when a player would show it. Scanning has fallen
    behind if the previous frame is still waiting then.
    """

    def __init__(self, slack: float) -> None:
        self._slack, self._delay, self._last = slack, math.nan, math.nan

    def due(self, frame_time: float, now: float, waited: float) -> float:
        """Return when a frame is due. `waited` is how long the source took to give it."""
        step, delay, self._last = frame_time - self._last, now - frame_time, frame_time
        if not step < LONGEST_STEP:
            self._delay = delay
        else:
            kept = self._delay - CATCH_UP * step
            self._delay = max(kept, min(kept + waited - step, delay), delay - self._slack)
        return frame_time + self._delay + self._slack


def keeping_up(items: Feed, name: str, slack: float, stop: threading.Event | None = None) -> Feed:
    """Read `items` in a thread, and drop the frames that the consumer is too slow for.

    A frame is dropped if it has not been asked for `slack` seconds after the next one falls due. A
    warning at the end says how many were dropped. Another thread can end it by setting `stop`.
    """
    changed, stopping, schedule = threading.Condition(), threading.Event(), Schedule(slack)
    waiting: list[Frame | Outage] = []
    ending: list[Exception | None] = []

    def hand_on(item: Frame | Outage, waited: float) -> None:
        with changed:
            if isinstance(item, Frame):
                pause = schedule.due(item.time, now := time.monotonic(), waited) - now
                changed.wait_for(lambda: not waiting or stopping.is_set(), pause)
            # An outage never displaces a frame that is waiting.
            if not (waiting and isinstance(item, Outage)):
                waiting[:] = [item]
            changed.notify_all()

    def read() -> None:
        failure, asked = None, time.monotonic()
        try:
            with closing(items):
                for item in items:
                    hand_on(item, time.monotonic() - asked)
                    if stopping.is_set():
                        break
                    asked = time.monotonic()
        except Exception as error:  # raised again in the consumer
            failure = error
        with changed:
            ending.append(failure)
            changed.notify_all()

    reader, taken, total = threading.Thread(target=read, daemon=True), 0, 0
    reader.start()
    try:
        while True:
            with changed:
                while not (waiting or ending or (stop and stop.is_set())):
                    changed.wait(_POLL_SECONDS)
                if not waiting:
                    break
                item = waiting.pop()
                changed.notify_all()
            if isinstance(item, Frame):
                taken, total = taken + 1, item.index + 1
            yield item
        if ending and ending[0]:
            raise ending[0]
    finally:
        with changed:
            stopping.set()
            changed.notify_all()
        reader.join(_STOP_SECONDS)
        if taken < total:
            message = "%s: scanning fell behind, so %d of %d frames were dropped."
            log.warning(message, name, total - taken, total)
