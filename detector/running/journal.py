"""The `--json` file: whole lines only, and where an interrupted run got to."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from detector.core.errors import DetectError
from detector.datasets.records import Record

_START = b'{"source"'


class Journal:
    """Writes to a file, to standard output for "-", or nowhere for None."""

    def __init__(self, target: str | None, resume: bool) -> None:
        self._to_stdout = target == "-"
        self._path = Path(target) if target and target != "-" else None
        self._file: IO[bytes] | None = None
        self._resume, self._length = resume, 0
        self._last_frames: dict[Path, int | None] = {}

    def earlier(self) -> Iterator[Record]:
        """With `resume`, the records already there. Read them all before writing."""
        if not (self._resume and self._path and self._path.exists()):
            return
        with self._path.open("rb") as file:
            for count, line in enumerate(file, 1):
                if not line.endswith(b"\n") and _START.startswith(line[: len(_START)]):
                    break  # cut short when the run was killed
                if line.strip():
                    record = Record.from_json(line, self._path, count)
                    self._last_frames[Path(record.source).absolute()] = record.frame
                    yield record
                self._length += len(line)

    def finished(self, path: Path) -> bool:
        """Only the last source, if it is a video, can have been left halfway."""
        if not self._last_frames or (key := path.absolute()) not in self._last_frames:
            return False
        return self._last_frames[key] is None or key != next(reversed(self._last_frames))

    def last_frame(self, path: Path | None) -> int:
        frame = self._last_frames.get(path.absolute()) if path else None
        return -1 if frame is None else frame

    def write(self, line: str) -> None:
        if self._to_stdout:
            sys.stdout.write(line + "\n")
            sys.stdout.flush()
        elif self._path:
            self._append(self._path, (line + "\n").encode())

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _append(self, path: Path, line: bytes) -> None:
        if self._file is None:  # only now, so that a run that fails at once loses no older file
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
            self._keep_whole_lines(path)
        try:
            rest = line
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self._keep_whole_lines(path)
            raise DetectError(f"Cannot write {path}: {error.strerror}.") from error
        self._length += len(line)

    def _keep_whole_lines(self, path: Path) -> None:
        if self._file and path.is_file():  # not a pipe or a device
            self._file.truncate(self._length)
