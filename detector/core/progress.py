"""Messages and progress bars. Both are silent until the `detector` logger is set to INFO."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

log = logging.getLogger("detector")


def progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar on standard error when that is a terminal."""
    hidden = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(items, desc=title, total=total, leave=False, disable=hidden)
