"""Helpers that write files atomically, lock them and name them."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from detector.core.errors import DetectError, ItemError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_path(given: object, what: str) -> Path:
    """Convert a user's argument to a path. `what` names the argument in the error."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise DetectError(f"{what} must be a path, not {repr(given)[:60]}.")
    return Path(given)


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Report an `OSError` in the block as a failure to write `name`.

    A full disk ends a batch. Any other failure, such as a bad name, fails only this item.
    """
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = DetectError if error.errno in NO_ROOM else ItemError
        raise kind(f"Cannot write {name}: {error.strerror or error}.") from error


class Scratch:
    """A hidden temporary file beside `target`, with its suffix. `keep` renames it to `target`."""

    def __init__(self, target: Path) -> None:
        self.target = Path(os.path.realpath(target))  # a link stays a link
        self.path = self.target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
        with writing(target):
            self.target.parent.mkdir(parents=True, exist_ok=True)

    def keep(self, instead: Path | None = None) -> None:
        """Rename the file to `target`, or to `instead`, which is in the same folder."""
        with writing(instead or self.target):
            with suppress(OSError):  # a private file stays private
                shutil.copymode(self.target, self.path)
            self.path.replace(os.path.realpath(instead) if instead else self.target)

    def close(self) -> None:
        self.path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and rename it to `path` if the block succeeds."""
    scratch = Scratch(path)
    try:
        with writing(path):
            yield scratch.path
        scratch.keep()
    finally:
        scratch.close()


def write_whole(path: Path, content: bytes | str, durable: bool = False) -> None:
    """Write a file atomically. With `durable` it is on the disk itself before it gets its name."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def append_lines(path: Path, lines: bytes) -> None:
    """Append all of these lines or, on a full disk, none. They start on a new line."""
    with writing(path), path.open("a+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(end - 1, 0))
        rest = lines if file.read(1) in (b"", b"\n") else b"\n" + lines
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(end)
            raise


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Lock `path` for the block, or fail if another run is writing it.

    The lock is on a hidden file beside it, because on Windows a lock would stop other programs from
    reading the file itself.
    """
    import portalocker

    real = Path(os.path.realpath(path))
    lock = real.with_name(f".{hashlib.sha256(os.fsencode(real.name)).hexdigest()[:16]}.lock")
    with writing(path):
        lock.parent.mkdir(parents=True, exist_ok=True)
        file = lock.open("ab")
    with file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked as error:
            raise DetectError(
                f"Another run is writing {path}. Wait for it, or choose another name."
            ) from error
        except portalocker.LockException:
            pass  # some network file systems have no locks
        try:
            yield
        finally:
            if os.name == "nt":  # Windows cannot delete an open file
                file.close()
            with suppress(OSError):
                lock.unlink()


def digest_of(path: Path) -> str:
    """Return the SHA-256 of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def free_name(path: Path) -> Path:
    """Return `path` if it is unused, or else a free name-2, name-3 ..., found by binary search."""

    def numbered(number: int) -> Path:
        return path.with_stem(f"{path.stem}-{number}") if number > 1 else path

    taken, free = 0, 1
    while os.path.lexists(numbered(free)):
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if os.path.lexists(numbered(middle)) else (taken, middle)
    return numbered(free)


def shared_depth(paths: Iterable[Path]) -> int:
    """Count the leading parts that these absolute paths have in common."""
    columns = zip(*(path.parts for path in paths), strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, columns))


def seen_from(folder: Path, path: str | Path) -> str:
    """Return `path` relative to `folder`, or absolute if it is on another Windows drive."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


def require_writable(path: Path) -> None:
    """Fail now, rather than after the long work, if no file can be written at `path`."""
    with writing(path):
        if path.is_dir():
            raise DetectError(f"{path} is a folder. Give the name of a file to write.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DetectError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
