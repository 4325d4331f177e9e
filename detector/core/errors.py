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
