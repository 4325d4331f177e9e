"""The error that users see."""

import difflib
from collections.abc import Iterable


class DetectError(Exception):
    """Bad input or a failed job. The message says what, where, and what to do."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them all."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."


def listing(messages: list[str], most: int = 10) -> str:
    """The first few messages, one a line, and a count of the rest."""
    rest = [f"... and {len(messages) - most} more."] if len(messages) > most else []
    return "\n".join(messages[:most] + rest)
