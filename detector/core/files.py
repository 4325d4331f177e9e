"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detector.core.errors import DetectError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path, with the same suffix, that becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )


def free_name(path: Path) -> Path:
    """`path` if nothing is there, else name-2, name-3 ... found by doubling and halving."""

    def numbered(number: int) -> Path:
        return path.with_stem(f"{path.stem}-{number}") if number > 1 else path

    taken, free = 0, 1
    while os.path.lexists(numbered(free)):
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if os.path.lexists(numbered(middle)) else (taken, middle)
    return numbered(free)


def require_writable(path: Path) -> None:
    """Fail now, rather than after the long work, if no file can be written at `path`."""
    if path.is_dir():
        raise DetectError(f"{path} is a folder. Give the name of a file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DetectError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
