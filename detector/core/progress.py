"""Messages and progress bars. Both are silent until the `detector` logger is set to INFO."""

import logging
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("detector")


def progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar on standard error when that is a terminal."""
    if not log.isEnabledFor(logging.INFO):
        return items  # even a hidden bar starts a thread, and fixes multiprocessing's start method
    from tqdm import tqdm

    return tqdm(items, desc=title, total=total, leave=False, disable=None)
