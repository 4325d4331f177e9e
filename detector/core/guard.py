"""The one rule for a file that the user names: we replace only what we wrote.

A file is ours if it reads as one of our own of that kind. A draft of labels still does after
someone has corrected it, so drafts also get a receipt, in the user's cache, with their digest.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError
from detector.core.files import Scratch, require_writable, write_whole, writing
from detector.core.progress import log

_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Kind:
    """A kind of file that we write."""

    name: str
    """As in "x is not ..."."""
    recognises: Callable[[Path], object]

    @staticmethod
    def starting(name: str, pattern: bytes) -> "Kind":
        """The files whose first bytes match."""

        def recognises(path: Path) -> object:
            with path.open("rb") as file:
                return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL)

        return Kind(name, recognises)


def require_replaceable(path: Path, kind: Kind) -> None:
    """Fail before any work if `path` cannot be written, or holds something that is not ours."""
    require_writable(path)
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    with writing(path):
        if not path.is_file() or not kind.recognises(path):
            raise DetectError(
                f"{path} exists and is not {kind.name}, so it is not replaced. Choose another name."
            )
        if (digest := receipt_of(path).get("digest")) and digest != digest_of(path):
            raise DetectError(
                f"{path} has been edited since detect wrote it, so it is not replaced. "
                "Choose another name, or delete it."
            )


def partial_of(path: Path) -> Path:
    """Where an unfinished result goes, if `path` has an earlier one."""
    return path.with_name(f"{path.name}.partial")


def say_kept(path: Path) -> None:
    log.warning(
        "This run is incomplete, so the earlier %s is kept. The new part is in %s.",
        path,
        partial_of(path),
    )


def keep_result(scratch: Scratch, path: Path, kind: Kind, finished: bool) -> None:
    """At `path`, with a receipt. But part of a result never replaces a whole one."""
    earlier = path.exists() and path.stat().st_size > 0
    target = partial_of(path) if earlier and not finished else path
    require_replaceable(target, kind)
    scratch.keep(target)
    leave_receipt(target, digest=digest_of(target))
    if target == path:
        remove_if_ours(partial_of(path), kind)
    else:
        say_kept(path)


def remove_if_ours(path: Path, kind: Kind) -> None:
    with suppress(DetectError):
        require_replaceable(path, kind)
        path.unlink(missing_ok=True)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def receipt_of(path: Path) -> dict[str, Any]:
    """What was noted of the file at `path`; empty if it was written elsewhere."""
    with suppress(OSError, ValueError, RuntimeError):
        return dict(json.loads(_receipt_path(path).read_bytes()))
    return {}


def leave_receipt(path: Path, **notes: object) -> None:
    with suppress(DetectError, RuntimeError):  # without a home folder, the contents alone decide
        write_whole(_receipt_path(path), json.dumps(notes))


def _receipt_path(path: Path) -> Path:
    from platformdirs import user_cache_path

    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    return user_cache_path("detect", appauthor=False) / "receipts" / name


@dataclass(frozen=True)
class FileSet:
    """Files in one folder that make up a result. The first is always among them."""

    kinds: Mapping[str, Kind]

    def require_replaceable(self, folder: Path) -> None:
        lead = next(iter(self.kinds))
        for name, kind in self.kinds.items():
            alone = name != lead and not os.path.exists(folder / lead)
            require_replaceable(folder / name, Kind(kind.name, lambda _: False) if alone else kind)

    @contextmanager
    def replacing(self, folder: Path) -> Iterator[Callable[[str], Path]]:
        """Gives a scratch path for each name. If the block ends well they replace the earlier
        result, whose other files go."""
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
