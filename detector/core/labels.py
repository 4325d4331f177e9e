"""The names of classes."""

import unicodedata

UNNAMED = "object"
"""The label of a box whose file gives it none."""


def as_label(written: object) -> str:
    """A class's name, the same however its accents were composed."""
    return unicodedata.normalize("NFC", "" if written is None else str(written)).strip() or UNNAMED
