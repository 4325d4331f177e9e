"""A candidate label file, and the interface that each label format implements."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detector.core.errors import DetectError
from detector.core.parsing import Id, member, number, parse_json, read_text
from detector.datasets.entry import Entry

if TYPE_CHECKING:
    from detector.datasets.yolo_project import Project

_HEAD_BYTES = 16384


class NotLabelsError(Exception):
    """The file is valid, but holds no box labels. The message says what it holds instead."""


class AmbiguousTableError(DetectError):
    """The file may be labels, or some other table about the images.

    This counts as an error only if there are no other labels.
    """


@dataclass(eq=False)
class LabelFile:
    """A file that may hold labels. Each view of its contents is cached for all formats."""

    path: Path
    named: bool = False
    """The user gave this file's path, and not just its folder."""
    has_image: bool = False
    """An image has the same name as this file, apart from the suffix."""
    project: "Callable[[], Project] | None" = None
    """A function that finds the YOLO project that the file belongs to."""
    size_of: Callable[[str], tuple[int, int] | None] = lambda _: None
    """A function that returns the size of the named image, or None if it cannot be read."""
    categories: dict[Id, str] = field(default_factory=dict)
    """The class name of each id. Formats that number their classes fill it in."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """A heading and an item for each thing that the reader could not use."""

    @cached_property
    def head(self) -> str:
        """Return the ASCII characters of the file's start, which identify it in any encoding."""
        with self.path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        return head.replace(b"\0", b"").decode("ascii", "ignore")

    @cached_property
    def rows(self) -> list[list[str]]:
        """Return the whitespace-separated fields of the first three lines that hold data."""
        lines = (line.split() for line in self.head.splitlines()[:50])
        return [fields for fields in lines if fields and not fields[0].startswith("#")][:3]

    @cached_property
    def root_tag(self) -> str:
        """Return the XML root's tag, in lower case and without a prefix."""
        top = re.search(r"<(?:\w+:)?(\w+)[\s>/]", re.sub(r"(?s)<!--.*?-->", "", self.head))
        return top[1].lower() if top else ""

    @cached_property
    def json(self) -> Any:
        return parse_json(read_text(self.path), self.path)

    @cached_property
    def keys(self) -> set[str]:
        """Return the keys of the top-level JSON object, if there is one."""
        return set(self.json) if isinstance(self.json, dict) else set()

    @cached_property
    def items(self) -> list[dict[str, Any]]:
        """Return the objects in the top-level JSON list. A lone object counts as a list of one."""
        listed = self.json if isinstance(self.json, list) else [self.json]
        return [item for item in listed if isinstance(item, dict)]

    def skip_shape(self, entry: Entry, where: str, kind: object) -> None:
        """Note a shape that gives no box. It marks an object, so the image is not a negative."""
        entry.exhaustive, entry.has_other_shapes = False, True
        self.left_out.append(("Shapes that give no box", f"{where}: {str(kind)[:40]}"))


@dataclass(frozen=True)
class Format:
    """A label format, with the functions that recognise and read its files."""

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], object]
    """A test for this format. It must reject every file that another format recognises."""
    read: Callable[[LabelFile], list[Entry]]
    per_image: bool = False
    """The format has one file per image, named after the image."""
    partial: bool = False
    """Users usually download only some of the images that such a file lists."""


def numbers_at(item: Any, where: str, *keys: str) -> list[float]:
    """Return the numbers that a JSON object has under these keys, all of which are required."""
    return [number(member(item, key, where), where) for key in keys]
