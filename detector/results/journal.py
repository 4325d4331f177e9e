"""The `--json` file. It takes whole lines from one run at a time, and lets a run be resumed."""

import hashlib
import json
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from detector.core import guard
from detector.core.errors import DetectError, ItemError
from detector.core.files import append_lines, digest_of, sole_writer, writing
from detector.core.parsing import at
from detector.results.records import Record

Setting = tuple[str, str]
"""A setting's value as it is shown to the user, and as it is compared between runs."""

_START = b'{"source": "'
_FIRST_LINE = rb'\{"source": "(?:[^"\\]|\\.)*+(?:", "(?:frame|label|nearest)": |[^\n]{0,12}\Z)'
_is_records, _has_clock = guard.starts_with(_FIRST_LINE), guard.has_line(rb', "clock": "')
RECORDS_FILE = guard.Kind("a file of records", _is_records, _has_clock)


def is_stream(target: str) -> bool:
    """Tell whether `target` is standard output, a pipe or a device, which has nothing to lose."""
    device = os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))
    return target in ("-", "/dev/stdout", "/dev/stderr") or device


class Journal:
    """A writer of records to a file, to standard output for "-", or nowhere for None.

    Records replace an earlier run's only when the run is finished; until then they are in
    `FILE.partial`. A live source's records are added to the file instead. `settings` are what the
    records depend on, by the names that users know.
    """

    def __init__(
        self,
        target: str | None,
        resume: bool = False,
        settings: Mapping[str, Setting] | None = None,
        may_be_live: bool = False,
    ) -> None:
        self.live = False
        """True if the source has no end, so that each record is a finished result."""
        self.same_settings = True
        """Whether the earlier records are known to come from the same settings."""
        self._target, self._resume, self._settings = target, resume, dict(settings or {})
        self._path = Path(target) if target and not is_stream(target) else None
        self._writing: Path | None = None
        """The file that lines go to. It is chosen when the first line is written."""
        self._pipe: IO[bytes] | None = None
        self._changed = False
        self._first, self._adding, self._last_frames = "", False, dict[Path, int | None]()
        with ExitStack() as stack:
            if self._path:
                stack.enter_context(sole_writer(self._path))
                self._require_usable(self._path, may_be_live)
            self._stack = stack.pop_all()

    def earlier(self) -> Iterator[Record]:
        """With `resume`, yield the records that are already there. Read all before writing."""
        if not (self._resume and self._path):
            return
        partial = guard.partial_of(self._path)
        path = partial if partial.exists() else self._path
        if not guard.has_contents(path):
            return
        with path.open("rb") as file:
            for count, line in enumerate(file, 1):
                if _is_torn(line):
                    break
                if count == 1:
                    self._require_same_settings(path, line)
                if line.strip():
                    record = Record.from_json(line, path, at(path, count))
                    self._last_frames[Path(record.source).absolute()] = record.frame
                    yield record
        _drop_torn_line(path)
        self._writing = path

    def finished(self, path: object) -> bool:
        """Tell whether the earlier run finished a source. Only its last video can be half done."""
        if not (self._last_frames and isinstance(path, Path)):
            return False
        if (key := path.absolute()) not in self._last_frames:
            return False
        return self._last_frames[key] is None or key != next(reversed(self._last_frames))

    def last_frame(self, source: object) -> int:
        """Return the last frame of a source that the earlier run recorded, or -1."""
        frame = self._last_frames.get(source.absolute()) if isinstance(source, Path) else None
        return -1 if frame is None else frame

    def write(self, line: str) -> None:
        content = (line + "\n").encode()
        if self._target == "-":
            with writing("standard output"):
                sys.stdout.write(line + "\n")
                sys.stdout.flush()
        elif self._target:
            try:
                self._append(Path(self._target), content)
            except ItemError as error:  # no later record could be written either
                raise DetectError(str(error)) from error

    def close(self, finished: bool) -> None:
        with self._stack:
            path, written = self._path, self._writing
            if not (path and written and written.exists()):
                return
            with writing(path):
                if not written.stat().st_size:
                    return written.unlink()
                if written != path and finished:
                    written.replace(os.path.realpath(path))
                    written = path
                if (self._changed or finished) and not (self.live or self._adding):
                    self._leave_receipt(written, digest=digest_of(written))
            if written != path:
                guard.say_kept(path)

    def _require_usable(self, path: Path, may_be_live: bool) -> None:
        guard.require_changeable(path, RECORDS_FILE.name, _is_records)
        live = (may_be_live or self._resume) and guard.has_contents(path) and bool(_has_clock(path))
        self._adding = live and may_be_live
        if self._resume and not live:
            guard.require_changeable(guard.partial_of(path), RECORDS_FILE.name, _is_records)
        elif not self._adding:
            guard.require_replaceable(path, RECORDS_FILE)
            guard.require_replaceable(guard.partial_of(path), RECORDS_FILE)

    def _append(self, target: Path, line: bytes) -> None:
        if self._path:
            self._writing = self._writing or self._begin(target, line)
            if not self._changed:  # a new receipt withdraws the digest of the old contents
                self._leave_receipt(self._writing)
            self._changed = True
            return append_lines(self._writing, line)
        with writing(target):
            self._pipe = self._pipe or self._stack.enter_context(target.open("ab"))
            self._pipe.write(line)
            self._pipe.flush()

    def _begin(self, path: Path, first_line: bytes) -> Path:
        """Choose the file for this run's lines, and prepare it."""
        self._adding |= self.live
        with writing(path):
            if not self._adding:
                guard.remove_if_ours(guard.partial_of(path), RECORDS_FILE)
                self._first = _digest(first_line)
            if self._adding and guard.has_contents(path):
                _drop_torn_line(path)
            elif guard.has_contents(path):
                guard.partial_of(path).touch(path.stat().st_mode & 0o777)
                path = guard.partial_of(path)
        return path

    def _leave_receipt(self, path: Path, **more: str) -> None:
        notes = {"first": self._first, "settings": self._settings} if self._first else {}
        guard.leave_receipt(path, kind=RECORDS_FILE.name, **notes, **more)

    def _require_same_settings(self, path: Path, first_line: bytes) -> None:
        receipt, self._first = guard.receipt_of(path), _digest(first_line)
        self.same_settings = receipt.get("first") == self._first
        before = receipt["settings"] if self.same_settings else self._settings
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


def _is_torn(line: bytes) -> bool:
    """Tell whether a line is the start of a record, cut short when its run was killed."""
    if line.endswith(b"\n") or not _START.startswith(line[: len(_START)]):
        return False
    try:
        return not json.loads(line)
    except (ValueError, RecursionError):
        return True


def _drop_torn_line(path: Path) -> None:
    with path.open("rb") as file:
        last = deque(file, maxlen=1).pop()
    if _is_torn(last):
        os.truncate(path, path.stat().st_size - len(last))


def _digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()
