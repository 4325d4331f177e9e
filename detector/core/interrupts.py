"""Lets a short step finish before Ctrl-C ends the command."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _State(threading.local):
    holding = pending = False


_state = _State()


def interrupt(*_: object) -> None:
    """Handle a signal as Ctrl-C. During `held` the first one waits, and a second does not."""
    if _state.holding and not _state.pending:
        _state.pending = True
    else:
        raise KeyboardInterrupt


@contextmanager
def held() -> Iterator[None]:
    """Put off an `interrupt` until the block has ended."""
    _state.pending, _state.holding = False, True
    try:
        yield
    finally:
        _state.holding = False
    if _state.pending:
        raise KeyboardInterrupt
