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


def require_writable(path: Path) -> None:
    """Fail now, rather than after the long work, if no file can be written at `path`."""
    if path.is_dir():
        raise DetectError(f"{path} is a folder. Give the name of a file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DetectError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
