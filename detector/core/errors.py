"""The errors that users see."""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real


class DetectError(Exception):
    """Bad input or a failed job. The message says what, where, and what to do."""


class UsageError(DetectError):
    """The command line has options that do not go together."""


class ItemError(DetectError):
    """One file of a batch cannot be used. The batch names it and goes on."""


class MissingLibraryError(DetectError, ImportError):
    """The system lacks a library that one of our dependencies loads."""


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Explain what to install if the block cannot import OpenCV for lack of a system library."""
    try:
        yield
    except ImportError as error:
        if not any(name in str(error) for name in ("libGL", "libgthread", "libglib", "libxcb")):
            raise
        raise MissingLibraryError(
            "OpenCV needs libGL and GLib: run `apt-get install libgl1 libglib2.0-0`, "
            "or replace opencv-python with opencv-python-headless."
        ) from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known`, or else lists them all."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."


def listing(messages: Sequence[str], most: int = 10) -> str:
    """Join the first few messages, one per line. The count goes first, so a cause comes last."""
    count = [f"{len(messages)} in all. The first {most}:"] if len(messages) > most else []
    return "\n".join([*count, *messages[:most]])


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 image" or "2 images"."""
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


def require_chance(value: object, name: str) -> None:
    """Check that `value` is a probability."""
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise DetectError(f"The {name} is a chance from 0 to 1, not {value!r}.")


def require_height(value: object, name: str, most: float = math.inf) -> None:
    """Check that `value` is None or a height in pixels."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) <= most):
        raise DetectError(f"{name} is one number, a height in pixels above 0, not {value!r}.")


def require_count(value: object, name: str, least: int = 1) -> None:
    """Check that `value` is None or a whole number of at least `least`."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise DetectError(f"{name} is a whole number from {least}, not {value!r}.")
