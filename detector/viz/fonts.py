"""Fonts for users' names in any script.

Latin, Greek and Cyrillic are set in DejaVu Sans, which comes with Matplotlib. Other scripts take a
font of the system. Text that no font has is spelt as code points, so that names still differ.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache

from detector.core.progress import log

_FOREIGN = re.compile(r"([^\0-\u058f](?:[^A-Za-z]*[^\0-\u058f])?)")
"""A stretch of text in other scripts, with the spaces and digits inside it."""
_SHAPED = re.compile(r"[\u0590-\u109f\u1780-\u18af\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc]")
"""Letters that join, are reordered, or run from right to left."""

Run = tuple[str, str]
"""A piece of text, and the file of a font that has all its letters."""


@cache
def usual_font() -> str:
    """Find DejaVu Sans without importing Matplotlib. Pillow's own font has only ASCII."""
    from importlib.metadata import distribution

    fonts = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
    return f"{fonts}/DejaVuSans.ttf"


def one_line(text: str) -> str:
    """Collapse a text's white space, and replace the characters that UTF-8 cannot encode."""
    return " ".join(text.encode(errors="replace").decode().split())


def runs_of(text: str, can_shape: bool) -> list[Run]:
    """Split text into runs of one font each, to be set from left to right.

    `can_shape` says whether the library that draws them can join and reorder letters.
    """
    runs = list[Run]()
    for number, piece in enumerate(_FOREIGN.split(text)):
        runs += _foreign_runs(piece, can_shape) if number % 2 else [(piece, usual_font())]
    return [run for run in runs if run[0]]


@lru_cache(1024)
def _foreign_runs(text: str, can_shape: bool) -> list[Run]:
    if _SHAPED.search(text) and not can_shape:
        return [_spelt(text, "its script needs FriBiDi (libfribidi0) and Matplotlib 3.11")]
    if font := _font_for(text):
        return [(text, font)]
    if len(words := re.split(r"([\0-\u058f]+)", text)) > 1:
        return [run for word in words for run in runs_of(word, can_shape)]
    if not _SHAPED.search(text) and all(fonts := list(map(_font_for, text))):
        return [(letter, font or "") for letter, font in zip(text, fonts, strict=True)]
    return [_spelt(text, "no font here has its letters (on Debian: fonts-noto)")]


def _spelt(text: str, cause: str) -> Run:
    spelt = " ".join(x if x.isascii() else f"U+{ord(x):04X}" for x in text.replace(" ", ""))
    _say(text, spelt, cause)
    return spelt, usual_font()


@cache
def _say(text: str, spelt: str, cause: str) -> None:
    log.warning("Pictures show '%s' as %s, because %s.", text, spelt, cause)


def _font_for(text: str) -> str | None:
    wanted = {ord(x) for x in text if unicodedata.category(x) != "Cf"}  # joiners have no glyph
    return next((font for font in _fonts() if wanted <= _letters_of(font)), None)


def _fonts() -> Iterator[str]:
    yield usual_font()
    yield from _system_fonts()


@cache
def _system_fonts() -> list[str]:
    """List the system's fonts, with the plain, upright ones first."""
    from matplotlib.font_manager import findSystemFonts

    def rank(font: str) -> tuple[bool, bool, str]:
        name = font.lower()
        styled = bool(re.search("bold|italic|oblique|thin|light|black", name))
        return styled, "sans" not in name, font

    return sorted((f for f in findSystemFonts() if "lastresort" not in f.lower()), key=rank)


@cache
def _letters_of(font: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
        if (face := FT2Font(font)).scalable:
            return frozenset(face.get_charmap())
    return frozenset()
