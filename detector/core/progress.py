"""Messages and progress bars. Both are silent until the `detector` logger is set to INFO."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

REPORT_SECONDS = 10.0

log = logging.getLogger("detector")


def progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """Wrap `items` in a progress bar on standard error, if that is a terminal.

    Otherwise a long step whose length is known logs a line now and then.
    """
    if not log.isEnabledFor(logging.INFO):
        return items  # even a hidden bar starts a thread, and fixes multiprocessing's start method
    if sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        return tqdm(items, desc=title, total=total, leave=False)
    total = len(items) if isinstance(items, Sized) else total
    return _logged(items, title, total) if total else items


def _logged(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    ended, done = threading.Event(), 0

    def report() -> None:
        while not ended.wait(REPORT_SECONDS):
            log.info("%s: %d of %d", title, done, total)

    threading.Thread(target=report, daemon=True).start()
    try:
        for item in items:
            yield item
            done += 1
    finally:
        ended.set()
