"""Reading text, numbers, JSON and XML, with errors that name the file and line."""

import json
import math
from collections.abc import Iterator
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


def at(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DetectError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GB. Split it.")
    return path.read_bytes()


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        return read_bytes(path).decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DetectError(
            f"{at(path, line)}: this is not UTF-8. Save the file as UTF-8."
        ) from error


def lines(path: Path, encoding: str = "utf-8-sig") -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place for messages."""
    text = read_text(path, encoding).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise DetectError(f"{path} is UTF-16, or is not text. Save the file as UTF-8.")
    for count, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield at(path, count), line.strip()


def number(value: Any, where: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) <= MAX_COORDINATE or isinstance(value, bool):
        raise DetectError(f"{where}: expected a number such as 12.5, not {str(value)[:40]!r}.")
    return result


def flag(value: Any, where: str) -> bool:
    word = str(value).strip().lower()
    if word in ("", "none", "false", "no", "n", "unspecified"):
        return False
    return word in ("true", "yes", "y") or number(word, where) != 0


def parse_json(text: bytes | str, path: Path, line: int = 0) -> Any:
    """`line` is where `text` stands in a JSON Lines file."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DetectError(f"{at(path, line or error.lineno)}: not JSON ({error.msg}).") from error
    except RecursionError as error:
        raise DetectError(f"{path}: its JSON is nested too deeply to be labels.") from error
    except ValueError as error:
        raise DetectError(f"{path}: not JSON in UTF-8 ({error}).") from error


@dataclass
class Element:
    """An XML element that knows its line. Names are in lower case, without a prefix."""

    tag: str
    where: str
    attributes: dict[str, str]
    pieces: list[str] = field(default_factory=list)
    children: list["Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def text(self, tag: str) -> str:
        """Of the first such child; empty if there is none."""
        return next(("".join(child.pieces).strip() for child in self.all(tag)), "")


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
    builder = _TreeBuilder(path)
    try:
        defusedxml.sax.parseString(read_bytes(path), builder)
    except SAXParseException as error:
        where = at(path, error.getLineNumber() or 0)
        raise DetectError(f"{where}: not well-formed XML ({error.getMessage()}).") from error
    except DefusedXmlException as error:
        raise DetectError(f"{path}: XML entities are refused. Remove its DOCTYPE.") from error
    except (LookupError, ValueError) as error:
        raise DetectError(f"{path}: cannot decode it ({error}). Save it as UTF-8.") from error
    return builder.open[0].children[0]
