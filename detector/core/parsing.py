"""Reading text, numbers, JSON and XML, with errors that name the file and line."""

import codecs
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.sax import SAXParseException, handler, xmlreader

import defusedxml.sax
from defusedxml import DefusedXmlException

from detector.core.errors import DetectError

MAX_FILE_BYTES = 2 << 30
MAX_XML_DEPTH = 100
MAX_COORDINATE = 1e9
_HEAD_BYTES = 1 << 20

Id = int | str
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DECLARED = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf|windows-1252)""", re.IGNORECASE)


def at(path: Path | str, line: int) -> str:
    """Return a file and a line number as messages show them."""
    return f"{path}, line {line}"


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DetectError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GB. Split it.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    return _decoded(read_bytes(path), path)


def _encoding(content: bytes, path: Path, whole: bool = True) -> str:
    """Detect whether `content` is UTF-8, UTF-16 or Windows-1252."""
    try:  # UTF-8 goes first, because the guesser takes some short UTF-8 for Windows-1252
        text, encoding = codecs.utf_8_decode(content, "strict", whole)[0], "utf-8-sig"
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        guess = from_bytes(content, cp_isolation=["utf_16", "cp1252"]).best()
        text, encoding = (str(guess), guess.encoding) if guess else ("\0", "")
    if "\0" in text:
        raise DetectError(f"{path} is not text in an encoding that we can tell. Save it as UTF-8.")
    return encoding


def _decoded(content: bytes, path: Path) -> str:
    return content.decode(_encoding(content, path))


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location (for messages) and the stripped text of each line that is not blank."""
    return lines_of(read_text(path), path)


def lines_of(text: str, path: Path) -> Iterator[tuple[str, str]]:
    return _located(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), path)


def streamed_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Do as `lines` does, for a file of any length. The encoding is detected from its start."""
    with path.open("rb") as file:
        encoding = _encoding(file.read(_HEAD_BYTES), path, whole=False)
    with path.open(encoding=encoding, errors="replace") as text:
        yield from _located(text, path)


def _located(texts: Iterable[str], path: Path) -> Iterator[tuple[str, str]]:
    name = str(path)
    for count, line in enumerate(texts, 1):
        if line := line.strip():
            yield at(name, count), line


def is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word))


def number(value: Any, where: str, most: float = MAX_COORDINATE) -> float:
    """Parse a number whose magnitude is at most `most`. `where` locates it in the error."""
    if type(value) is float and -most <= value <= most:  # the usual case, of perhaps millions
        return value
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) <= most or isinstance(value, bool):
        raise DetectError(f"{where}: expected a number such as 12.5, not {str(value)[:40]!r}.")
    return result


def flag(value: Any, where: str) -> bool:
    """Parse a yes or no, which may be written as a word or as a number."""
    word = str(value).strip().lower()
    if word in ("", "none", "false", "no", "n", "unspecified"):
        return False
    return word in ("true", "yes", "y") or number(word, where) != 0


def parse_json(
    text: bytes | str, path: Path, where: str = "", hook: Callable[[Any], Any] | None = None
) -> Any:
    """Parse JSON. `where` locates `text` in a JSON Lines file. `hook` replaces each object."""
    try:
        return json.loads(text, object_hook=hook)
    except json.JSONDecodeError as error:
        raise DetectError(f"{where or at(path, error.lineno)}: not JSON ({error.msg}).") from error
    except RecursionError as error:
        raise DetectError(f"{path}: its JSON is nested too deeply to be labels.") from error
    except ValueError as error:
        raise DetectError(f"{path}: not JSON in UTF-8 ({error}).") from error


def as_id(value: Any) -> Id:
    """Normalise an id, so that 7, 7.0 and "7" are equal."""
    if type(value) is int:
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 40 else text


def member(item: Any, key: str, where: str) -> Any:
    """Return `item[key]`, which must be present and not null."""
    if not isinstance(item, dict) or item.get(key) is None:
        raise DetectError(f'{where}: "{key}" is missing.')
    return item[key]


def numbered(document: Any, key: str, where: str) -> list[tuple[str, Any]]:
    """Return the location (for messages) and the value of each item of a list in `document`."""
    items = member(document, key, where)
    if not isinstance(items, list):
        raise DetectError(f'{where}: "{key}" must be a list.')
    return [(f"{where}, {key}[{index}]", item) for index, item in enumerate(items)]


def four_numbers(item: Any, key: str, where: str) -> list[float]:
    values = member(item, key, where)
    if not isinstance(values, list) or len(values) != 4:
        raise DetectError(f'{where}: "{key}" must be a list of four numbers.')
    return [number(value, where) for value in values]


def corners(item: Any, where: str) -> tuple[float, float, float, float]:
    """Return a COCO `bbox` as x1, y1, x2, y2."""
    x, y, width, height = four_numbers(item, "bbox", where)
    return x, y, x + width, y + height


def points(values: Any, where: str) -> list[tuple[float, float]]:
    """Parse points from a list of pairs, or from a flat list of x and y in turn."""
    listed = values if isinstance(values, list) else []
    groups = (each if isinstance(each, list) else [each] for each in listed)
    flat = [number(value, where) for group in groups for value in group]
    if not flat or len(flat) % 2:
        raise DetectError(f"{where}: expected points, each an x and a y.")
    return list(zip(flat[::2], flat[1::2], strict=True))


@dataclass(slots=True)
class Element:
    """An XML element that knows its line. Names are in lower case, without a prefix."""

    tag: str
    where: str
    attributes: dict[str, str]
    pieces: list[str] = field(default_factory=list)
    children: list["Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    @property
    def content(self) -> str:
        return "".join(self.pieces).strip()

    def text(self, tag: str) -> str:
        """Return the text of the first child with this tag, or "" if there is none."""
        return next((child.content for child in self.children if child.tag == tag), "")

    def numbers(self, *keys: str) -> list[float]:
        """Parse these attributes as numbers."""
        return [number(self.attributes.get(key, ""), f"{self.where}, {key}") for key in keys]

    def size(self) -> tuple[float, float] | None:
        """Return the width and height that the element's attributes or children state."""
        width, height = (self.attributes.get(key) or self.text(key) for key in ("width", "height"))
        return (number(width, self.where), number(height, self.where)) if width and height else None


class _TreeBuilder(handler.ContentHandler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.open = path, [Element("", "", {})]

    def setDocumentLocator(self, locator: xmlreader.Locator) -> None:
        self.locator = locator

    def startElement(self, name: str, attrs: xmlreader.AttributesImpl) -> None:
        where = at(self.path, self.locator.getLineNumber() or 0)
        if len(self.open) > MAX_XML_DEPTH:
            raise DetectError(f"{where}: XML nested over {MAX_XML_DEPTH} deep cannot be labels.")
        attributes = {key.lower(): value for key, value in attrs.items()}
        self.open.append(Element(name.rpartition(":")[2].lower(), where, attributes))
        self.open[-2].children.append(self.open[-1])

    def endElement(self, name: str) -> None:
        self.open.pop()

    def characters(self, content: str) -> None:
        self.open[-1].pieces.append(content)


def parse_xml(path: Path) -> Element:
    """Read an XML file, refusing entities, and return its root element."""
    builder, content = _TreeBuilder(path), read_bytes(path)
    if not _DECLARED.match(content):  # an editor changes the encoding, and not its declaration
        content = re.sub(r"<\?xml\s[^>]*>", "", _decoded(content, path), count=1).encode()
    try:
        defusedxml.sax.parseString(content, builder)
    except SAXParseException as error:
        where = at(path, error.getLineNumber() or 0)
        raise DetectError(f"{where}: not well-formed XML ({error.getMessage()}).") from error
    except DefusedXmlException as error:
        raise DetectError(f"{path}: XML entities are refused. Remove its DOCTYPE.") from error
    except (LookupError, ValueError) as error:
        raise DetectError(f"{path}: cannot decode it ({error}). Save it as UTF-8.") from error
    return builder.open[0].children[0]
