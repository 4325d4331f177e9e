"""Protection for output files: detect replaces only a file that it wrote and nobody has edited.

A model, a report or a file of records is recognised by its contents. An export or a table must have
a receipt in its folder. Output from a live source cannot be made again, so it is only ever appended
to.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError
from detector.core.files import Scratch, append_lines, digest_of, require_writable, writing
from detector.core.progress import log

FILE = ".detect-receipts"

Receipt = dict[str, Any]

_HEAD_BYTES = 1 << 16

Check = Callable[[Path], object]


class Receipts:
    """The receipts of one folder: JSON lines, read once. The last line for a name is valid."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    def of(self, name: str) -> Receipt:
        """Return a file's receipt, which is empty if detect did not write the file here."""
        return self._by_name.get(name, {})

    def is_unedited(self, name: str) -> bool:
        """Tell whether a file is still as detect wrote it."""
        with suppress(OSError, KeyError):
            return bool(self.of(name)["digest"] == digest_of(self._path.with_name(name)))
        return False

    def leave(self, name: str, **notes: object) -> None:
        """Append a receipt for the file called `name`."""
        with suppress(DetectError):  # a file with no receipt is never replaced, which is safe
            append_lines(self._path, json.dumps({"name": name} | notes).encode() + b"\n")

    @cached_property
    def _by_name(self) -> dict[str, Receipt]:
        receipts = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError, RecursionError):
                    receipt = json.loads(line)
                    receipts[receipt["name"]] = receipt
        return receipts


def receipt_of(path: Path) -> Receipt:
    real = Path(os.path.realpath(path))
    return Receipts(real.parent).of(real.name)


def leave_receipt(path: Path, **notes: object) -> None:
    real = Path(os.path.realpath(path))
    Receipts(real.parent).leave(real.name, **notes)


def starts_with(pattern: bytes) -> Check:
    """Return a check that a file's first bytes match the pattern."""

    def check(path: Path) -> object:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL)

    return check


def has_line(pattern: bytes) -> Check:
    """Return a check that the pattern occurs in some line of a file."""

    def check(path: Path) -> object:
        with path.open("rb") as file:
            return any(map(re.compile(pattern).search, file))

    return check


@dataclass(frozen=True)
class Kind:
    """A kind of file that we write."""

    name: str
    """The kind's name in messages, with its article, such as "a model"."""
    recognises: Check | None = None
    """A check that the contents are detect's output. Without one, only a receipt shows that."""
    is_live: Check | None = None
    """A check that the contents come from a live source."""


def has_contents(path: Path) -> bool:
    """Tell whether `path` exists and is anything other than an empty file."""
    return path.exists() and not (path.is_file() and not path.stat().st_size)


def is_read_only(path: Path) -> bool:
    """Tell whether a file is read-only. Its mode counts too, since root may write anything."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def require_changeable(path: Path, name: str, recognises: Check) -> None:
    """Fail unless `path` is free, or is a writable file that passes `recognises`."""
    require_writable(path)
    with writing(path):
        if has_contents(path) and not (path.is_file() and recognises(path)):
            raise DetectError(
                f"{path} exists and is not {name} that detect wrote there, so it is left as it "
                "is. Choose another name, or delete it."
            )
        if path.exists() and is_read_only(path):
            raise DetectError(f"{path} is read-only, so it is left as it is. Choose another name.")


def require_replaceable(path: Path, kind: Kind, adding: bool = False) -> None:
    """Fail, before any work, if `path` cannot be written or holds something that must be kept.

    With `adding`, the new file will begin with the old contents, so those may be from a live
    source.
    """
    if not (os.path.isfile(path) and has_contents(path)):
        return require_changeable(path, kind.name, lambda _: False)
    receipt = receipt_of(path)
    receipt = receipt if receipt.get("kind") == kind.name else {}
    with writing(path):
        unedited = "digest" in receipt and receipt["digest"] == digest_of(path)
        live = receipt.get("live") or (not unedited and kind.is_live and kind.is_live(path))
    if live and not adding:
        raise DetectError(
            f"{path} is {kind.name} of a live source, so it is not replaced. Choose another name."
        )
    if "digest" in receipt and not unedited:
        raise DetectError(
            f"{path} has been edited since detect wrote it, so it is not replaced. "
            "Choose another name, or delete it."
        )
    recognises = kind.recognises
    require_changeable(path, kind.name, lambda p: unedited or (recognises and recognises(p)))


def partial_of(path: Path) -> Path:
    """Return the path for an unfinished result, used when `path` holds an earlier result."""
    return path.with_name(f"{path.name}.partial")


def say_kept(path: Path) -> None:
    """Warn that an incomplete run has left the earlier result in place."""
    message = "This run is incomplete, so the earlier %s is kept. The new part is in %s."
    log.warning(message, path, partial_of(path))


def keep_result(
    scratch: Scratch, path: Path, kind: Kind, finished: bool, live: bool = False
) -> None:
    """Move a result to `path` and leave a receipt. A partial result never replaces a whole one."""
    target = partial_of(path) if has_contents(path) and not finished else path
    require_replaceable(target, kind, adding=live)
    scratch.keep(target)
    leave_receipt(target, kind=kind.name, digest=digest_of(target), live=live)
    if target == path:
        remove_if_ours(partial_of(path), kind)
    else:
        say_kept(path)


def remove_if_ours(path: Path, kind: Kind) -> None:
    """Delete `path` if detect would be allowed to replace it."""
    with suppress(DetectError):
        require_replaceable(path, kind)
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class FileSet:
    """The files in one folder that make up a result. The first one is always written."""

    kinds: Mapping[str, Kind]

    def require_replaceable(self, folder: Path) -> None:
        lead = next(iter(self.kinds))
        for name, kind in self.kinds.items():
            alone = name != lead and not os.path.exists(folder / lead)
            require_replaceable(folder / name, Kind(kind.name) if alone else kind)

    @contextmanager
    def replacing(self, folder: Path) -> Iterator[Callable[[str], Path]]:
        """Yield a function that gives the scratch path for a file's name.

        If the block succeeds, the new files replace the earlier result, and that result's other
        files are deleted.
        """
        self.require_replaceable(folder)
        with ExitStack() as stack:
            new = {n: stack.enter_context(closing(Scratch(folder / n))) for n in self.kinds}
            try:
                yield lambda name: new[name].path
            except DetectError as error:
                message = str(error)
                for name, scratch in new.items():
                    message = message.replace(str(scratch.path), str(folder / name))
                raise DetectError(message) from error
            for name, scratch in new.items():
                if scratch.path.exists():
                    scratch.keep()
                else:
                    (folder / name).unlink(missing_ok=True)
