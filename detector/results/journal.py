"""The `--json` file: whole lines only, one run at a time, and where an interrupted run got to."""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from detector.core.errors import DetectError
from detector.core.files import writing
from detector.core.guard import (
    Kind,
    leave_receipt,
    partial_of,
    receipt_of,
    remove_if_ours,
    require_replaceable,
    say_kept,
)
from detector.core.parsing import at
from detector.results.records import Record

Setting = tuple[str, str]
"""As it is shown, and as it is compared."""

_START = b'{"source": "'
_FIRST_LINE = rb'\{"source": "(?:[^"\\]|\\.)*+(?:", "(?:frame|label|nearest)": |[^\n]{0,12}\Z)'
RECORDS_FILE = Kind.starting("a file of records from detect", _FIRST_LINE)


def is_stream(target: str) -> bool:
    """Standard output, a pipe or a device: there is nothing in it to lose."""
    device = os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))
    return target in ("-", "/dev/stdout", "/dev/stderr") or device


class Journal:
    """Writes to a file, to standard output for "-", or nowhere for None.

    Records replace an earlier run's only when the run is finished; until then they are in
    `FILE.partial`. `settings` are what the records depend on, by the names that users know.
    """

    def __init__(
        self,
        target: str | None,
        resume: bool = False,
        settings: Mapping[str, Setting] | None = None,
    ) -> None:
        self.live = False
        """The source has no end, so each record is a finished result."""
        self.vouched = True
        """Whether the earlier records are known to be of the same settings."""
        self._target, self._resume, self._settings = target, resume, dict(settings or {})
        self._path = Path(target) if target and not is_stream(target) else None
        self._locked: IO[bytes] | None = None
        self._file: IO[bytes] | None = None
        self._length, self._last_frames = 0, dict[Path, int | None]()
        if self._path:
            self._lock(self._path)

    def earlier(self) -> Iterator[Record]:
        """With `resume`, the records already there. Read them all before writing."""
        if not (self._resume and self._path):
            return
        partial = partial_of(self._path)
        self._file = self._open(partial if partial.exists() else self._path)
        path = Path(self._file.name)
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            for count, line in enumerate(file, 1):
                if not line.endswith(b"\n") and _START.startswith(line[: len(_START)]):
                    break  # cut short when the run was killed
                if count == 1:
                    self._require_same_settings(path, line)
                if line.strip():
                    record = Record.from_json(line, path, at(path, count))
                    self._last_frames[Path(record.source).absolute()] = record.frame
                    yield record
                self._length += len(line)
        self._file.truncate(self._length)

    def finished(self, path: Path) -> bool:
        """Only the last source, if it is a video, can have been left halfway."""
        if not self._last_frames or (key := path.absolute()) not in self._last_frames:
            return False
        return self._last_frames[key] is None or key != next(reversed(self._last_frames))

    def last_frame(self, source: object) -> int:
        frame = self._last_frames.get(source.absolute()) if isinstance(source, Path) else None
        return -1 if frame is None else frame

    def write(self, line: str) -> None:
        if self._target == "-":
            with writing("standard output"):
                sys.stdout.write(line + "\n")
                sys.stdout.flush()
        elif self._target:
            try:
                self._append(self._target, (line + "\n").encode())
            except BrokenPipeError:
                raise
            except OSError as error:
                if self._file and self._path:
                    self._file.truncate(self._length)
                raise DetectError(f"Cannot write {self._target}: {error.strerror}.") from error

    def close(self, finished: bool) -> None:
        written = Path(self._file.name) if self._file else None
        for file in filter(None, (self._file, self._locked)):
            file.close()
        if not self._path:
            return
        if written and written != self._path:
            if not written.stat().st_size:
                written.unlink()
            elif finished:
                with writing(self._path):
                    written.replace(os.path.realpath(self._path))
                leave_receipt(self._path, **receipt_of(written))
            else:
                say_kept(self._path)
        if self._created and not self._path.stat().st_size:
            self._path.unlink()

    def _lock(self, path: Path) -> None:
        import portalocker

        require_replaceable(partial_of(path), RECORDS_FILE)
        self._created = not os.path.lexists(path)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._locked = path.open("a+b", buffering=0)
        try:
            portalocker.lock(self._locked, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked as error:
            self._locked.close()
            raise DetectError(
                f"Another run is writing {path}. Wait for it, or choose another name."
            ) from error
        except portalocker.LockException:
            pass  # some network file systems have no locks

    def _open(self, path: Path) -> IO[bytes]:
        if self._locked and path == self._path:
            return self._locked
        file = path.open("a+b" if self._path else "ab", buffering=0)
        if self._locked:
            path.chmod(os.fstat(self._locked.fileno()).st_mode & 0o777)
        return file

    def _append(self, target: str, line: bytes) -> None:
        if self._file is None:
            earlier = self._path and self._path.stat().st_size and not self.live
            self._file = self._open(partial_of(Path(target)) if earlier else Path(target))
            if self._path:
                self._file.truncate(0)
            if self._path and not earlier:
                remove_if_ours(partial_of(self._path), RECORDS_FILE)
        if self._path and not self._length:
            leave_receipt(Path(self._file.name), first=_digest(line), settings=self._settings)
        rest = line
        while rest:
            rest = rest[self._file.write(rest) :]
        self._length += len(line)

    def _require_same_settings(self, path: Path, first_line: bytes) -> None:
        receipt = receipt_of(path)
        self.vouched = receipt.get("first") == _digest(first_line)
        before = receipt["settings"] if self.vouched else self._settings
        changes = [
            f"{name} was {old[0]}, and is now {'another file' if old[0] == new[0] else new[0]}"
            for name, new in self._settings.items()
            if (old := before.get(name, new))[1] != new[1]
        ]
        if changes:
            raise DetectError(
                f"{path} is from a run with other settings: {'; '.join(changes)}. "
                "Repeat the first command with --resume, or start again without it."
            )


def _digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()
