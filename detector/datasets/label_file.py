"""A file that may hold labels, and what a format is."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detector.core.errors import DetectError
from detector.core.parsing import Id, parse_json, read_text
from detector.datasets.entry import Entry

if TYPE_CHECKING:
    from detector.datasets.yolo_project import Project

_HEAD_BYTES = 16384


class NotLabelsError(Exception):
    """The file is sound, but is not about boxes. The message says what it is."""


class UnclearError(DetectError):
    """The file may be labels, or some other table about the images. That is a fault only if there
    are no other labels."""


@dataclass(eq=False)
class LabelFile:
    """Each view of its contents is made once, for whichever formats ask."""

    path: Path
    named: bool = False
    """By the user."""
    has_image: bool = False
    """There is an image of its name."""
    project: "Callable[[], Project] | None" = None
    size_of: Callable[[str], tuple[int, int] | None] = lambda _: None
    """The size of the image that a name means, if it can be read."""
    categories: dict[Id, str] = field(default_factory=dict)
    """Filled by a format that numbers its classes."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """What the reader could not use: a heading, and the item."""

    @cached_property
    def head(self) -> str:
        """Its first part, less whatever is not ASCII: enough to tell a format in any encoding."""
        with self.path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        return head.replace(b"\0", b"").decode("ascii", "ignore")

    @cached_property
    def rows(self) -> list[list[str]]:
        """The words of its first lines, less comments."""
        lines = (line.split() for line in self.head.splitlines()[:50])
        return [words for words in lines if words and not words[0].startswith("#")][:3]

    @cached_property
    def root_tag(self) -> str:
        top = re.search(r"<(?:\w+:)?(\w+)[\s>/]", re.sub(r"(?s)<!--.*?-->", "", self.head))
        return top[1].lower() if top else ""

    @cached_property
    def json(self) -> Any:
        return parse_json(read_text(self.path), self.path)

    @cached_property
    def keys(self) -> set[str]:
        """Of a JSON object."""
        return set(self.json) if isinstance(self.json, dict) else set()

    @cached_property
    def items(self) -> list[dict[str, Any]]:
        """The objects of a JSON list, or a lone object."""
        listed = self.json if isinstance(self.json, list) else [self.json]
        return [item for item in listed if isinstance(item, dict)]

    def skip_shape(self, entry: Entry, where: str, kind: object) -> None:
        """Something is labelled there, so the image is no negative."""
        entry.exhaustive, entry.has_other_shapes = False, True
        self.left_out.append(("Shapes that give no box", f"{where}: {str(kind)[:40]}"))


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], object]
    """True of no file that another format recognises."""
    read: Callable[[LabelFile], list[Entry]]
    per_image: bool = False
    """One file an image, named after it."""
    partial: bool = False
    """People download only some of the images that such a file lists."""
