"""Expanding the arguments of `detect run` into sources to scan. Skipped files are counted."""

import os
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from detector.core.errors import DetectError, counted
from detector.core.files import shared_depth
from detector.core.progress import log
from detector.media.folders import fault_of, is_picture, is_video, walk
from detector.media.image_files import reader_for
from detector.media.stamps import Stamp

Target = Path | str | int
"""A file, a URL, or a camera's index."""

_MISTYPED_URL = re.compile(r"\?.*=|:.*@")
_SUFFIXES_NAMED = 6

_HOST = re.compile(r"([\w.~%-]*|\[[\w:.%]+\])(:\d*)?")
_PARAMETER = re.compile(r"/[^/]*[=;].*", re.DOTALL)


@dataclass(frozen=True)
class Source:
    """One file, URL or camera to scan."""

    target: Target
    name: Path
    """The relative path after which the source's outputs are named."""
    fault: str | None = None
    """Why the source cannot be read, if that is known already."""
    position: int = 1
    """The number, from 1, of the argument that named it."""
    mark: str = ""
    """It tells apart streams whose URLs differ only in what is never shown."""
    joined: bool = False
    """It stands for a whole recording, of which `target` is the first file."""

    @property
    def still(self) -> bool:
        """Whether to open it as an image, which may turn out to have frames."""
        return isinstance(self.target, Path) and not is_video(self.target)

    @property
    def shown(self) -> str:
        return shown(self.target) + self.mark


def parse_source(argument: str) -> Target:
    """Interpret a command-line argument as a path, a camera's index or a URL."""
    if os.path.lexists(argument):
        return Path(argument)
    if argument.isdecimal() and len(argument) < 4:
        return int(argument)
    return argument if "://" in argument or _MISTYPED_URL.search(argument) else Path(argument)


def shown(target: Target) -> str:
    """Return a target as records and messages show it, without a URL's secrets."""
    return without_secrets(target) if isinstance(target, str) else str(target)


class Sources:
    """The sources of one run. Folders are walked lazily, and copies in `outputs` are skipped.

    The arguments in `but` are read elsewhere, and only count towards the others' positions.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        outputs: Sequence[Path | None] = (),
        but: Container[str] = (),
    ) -> None:
        if not all(arguments):
            raise DetectError("A source is empty. Name a file, a folder, a camera or a URL.")
        self._positions: dict[Target, int] = {}
        for position, argument in enumerate(arguments, 1):
            if argument not in but:
                self._positions.setdefault(parse_source(argument), position)
        self.targets = list(self._positions)
        self.may_be_live = not all(isinstance(target, Path) for target in self.targets)
        self._outputs = [Path(os.path.realpath(folder)) for folder in outputs if folder]
        self._others, self._copies, self._hidden = Counter[str](), 0, 0

    def __iter__(self) -> Iterator[Source]:
        self._others, self._copies, self._hidden, empty = Counter[str](), 0, 0, bool(self.targets)
        for source in self._expanded():
            empty = False
            yield source
        if empty:
            where = ", ".join(map(shown, self.targets))
            message = f"There are no images or videos in {where}."
            raise DetectError(" ".join([message, *self._notes()]))

    def streams(self) -> list[Source]:
        """Return the cameras and the URLs."""
        urls = Counter(shown(target) for target in self.targets if isinstance(target, str))
        sources = []
        for target, position in self._positions.items():
            if isinstance(target, int):
                sources.append(Source(target, Path(f"camera-{target}"), None, position))
            elif isinstance(target, str):
                name = Path("stream" + f"-{position}" * (urls.total() > 1))
                mark = f" ({position})" * (urls[shown(target)] > 1)
                sources.append(Source(target, name, None, position, mark))
        return sources

    def files(self) -> list[Path]:
        return [source.target for source in self if isinstance(source.target, Path)]

    def say_left_out(self) -> None:
        """Warn about the files that the last iteration skipped."""
        for note in self._notes():
            log.warning("%s", note)

    def _notes(self) -> list[str]:
        suffixes = [f"{n} {suffix}" for suffix, n in self._others.most_common(_SUFFIXES_NAMED)]
        kinds = {
            f"other than images and videos ({', '.join(suffixes)})": self._others.total(),
            "that detect wrote there (name their own folder to scan them)": self._copies,
            "with a hidden name": self._hidden,
        }
        return [f"Passed over {counted(n, 'file')} {kind}." for kind, n in kinds.items() if n]

    def _expanded(self) -> Iterator[Source]:
        targets = self.targets
        whole = {t: Path(os.path.abspath(t)) for t in targets if isinstance(t, Path)}  # noqa: PTH100
        # Names that would clash keep as many of their folders as tell them apart.
        clash = len({path.name.casefold() for path in whole.values()}) < len(whole)
        shared = shared_depth(path.parent for path in whole.values())
        streams = {source.target: source for source in self.streams()}
        for target, position in self._positions.items():
            if not isinstance(target, Path):
                yield streams[target]
                continue
            name = Path(*whole[target].parts[max(shared, 1) if clash else -1 :])
            if os.path.isdir(target):
                yield from self._within(target, name if len(targets) > 1 else Path(), position)
            else:
                yield Source(target, name, None, position)

    def _within(self, folder: Path, prefix: Path, position: int) -> Iterator[Source]:
        real = Path(os.path.realpath(folder))
        outputs = [out.relative_to(real).parts for out in self._outputs if real in out.parents]
        for file in walk(folder, self._note_hidden):
            parts = file.parts[len(folder.parts) :]
            if fault := fault_of(file):
                yield Source(file, prefix.joinpath(*parts), fault, position)
            elif not (is_picture(file) or _looks_like_an_image(file)):
                self._others[file.suffix.lower() or "with no suffix"] += 1
            elif (stamp := Stamp.of(file)) and (
                stamp.up < len(parts) or any(parts[: len(out)] == out for out in outputs)
            ):
                self._copies += 1
            else:
                yield Source(file, prefix.joinpath(*parts), None, position)

    def _note_hidden(self, path: Path) -> None:
        self._hidden += sum(map(is_picture, walk(path)))


def _looks_like_an_image(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(reader_for(file))
    except OSError:
        return False


def without_secrets(url: str) -> str:
    """Strip a URL's user, password, query and fragment, and its path from any parameter on.

    The path is cut at the first part that has parameters. People type `@`, `/`, `?` and `#` in
    passwords, and `@` in queries, without escaping them.
    """
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    front = re.split(r"[?#]", rest)[0]
    authority, slash, path = front.partition("/")
    if not _HOST.fullmatch(authority.rpartition("@")[2]) or not re.match(r"[^@]*[=;]", path):
        authority, slash, path = front.rpartition("@")[2].partition("/")
    host = authority.rpartition("@")[2]
    may_be_password = "@" in rest[len(front) :] and ":" in front and not slash
    if may_be_password or not _HOST.fullmatch(host):
        return f"{scheme}{slashes}..."
    return f"{scheme}{slashes}{host}{_PARAMETER.sub('/...', slash + path)}"
