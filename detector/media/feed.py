"""Keeping up with a source that does not wait, and opening it again when it drops."""

import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import count
from typing import TypeVar

from detector.core.errors import ItemError
from detector.core.progress import log
from detector.media.frames import Clip, Frame, Outage

T = TypeVar("T")

RETRY_PAUSE = 0.5  # seconds
_STOP_SECONDS = 1.0  # a reader that a silent source holds up is left behind after this


def lasting(clip: Clip, reopen: Callable[[], Clip], patience: float) -> Generator[Frame | Outage]:
    """The frames of a live `clip`, which it closes, and of those that follow it, numbered and
    timed as one. It gives up after `patience` seconds without a frame."""
    indices, connection, reason = count(), 0, ""
    shown, came, clock = 0.0, time.monotonic(), -math.inf  # of the last frame
    opened: Clip | None = clip
    while True:
        offset = None
        try:
            with closing(opened or reopen()) as current:
                for frame in current.frames():
                    now = time.monotonic()
                    if offset is None:
                        offset = shown + now - came - frame.time if connection else 0.0
                        if reason:
                            log.warning("%s is back after %.0f s.", clip.name, now - came)
                    frame.time = shown = round(frame.time + offset, 6)
                    frame.clock = clock = max(time.time(), clock + 1e-3)
                    frame.index, frame.connection, came = next(indices), connection, now
                    yield frame
        except ItemError as error:
            if offset is not None or not reason:
                reason, dropped, connection = str(error), time.monotonic(), connection + 1
                if patience:
                    log.warning("%s Opening it again.", reason)
        opened = None
        yield Outage(shown + time.monotonic() - came, time.time())
        if time.monotonic() - dropped >= patience:
            raise ItemError(reason + f" It did not come back in {patience:g} s." * (patience > 0))
        time.sleep(RETRY_PAUSE)


def newest(items: Generator[T]) -> Generator[T]:
    """Reads `items` in a thread, and hands on only the latest each time one is asked for."""
    changed, stopping = threading.Condition(), threading.Event()
    waiting: list[T] = []
    ending: list[Exception | None] = []

    def read() -> None:
        failure = None
        try:
            with closing(items):
                for item in items:
                    with changed:
                        # A frame is not given up for the news that none follows it.
                        if not (waiting and isinstance(item, Outage)):
                            waiting[:] = [item]
                        changed.notify()
                    if stopping.is_set():
                        break
        except Exception as error:  # raised again in the consumer
            failure = error
        with changed:
            ending.append(failure)
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or ending)
                if not waiting:
                    break
                item = waiting.pop()
            yield item
        if ending[0]:
            raise ending[0]
    finally:
        stopping.set()
        reader.join(_STOP_SECONDS)
