"""A records file in place of a scan: the same events, and copies of the videos at hand."""

import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from detector.core.arrays import Pixels
from detector.core.errors import DetectError, ItemError
from detector.core.parsing import streamed_lines
from detector.core.progress import log, progress
from detector.media.clips import Replay, open_clip
from detector.media.folders import is_image, is_picture
from detector.media.frames import Clip, Frame
from detector.media.images import read_image
from detector.media.sources import Source, Sources
from detector.results.records import Record
from detector.running.clips import Shots, chosen, tracked
from detector.running.events import Event, Outcome, Scan
from detector.running.options import RunOptions
from detector.running.outputs import Outputs, Overlay, require_safe
from detector.running.playback import Playback, Shot

_OPENS_AN_OBJECT = re.compile(rb"[\s\0\xbb\xbf\xef\xfe\xff]*\{")


def is_records_file(word: str) -> bool:
    path = Path(word)
    if not os.path.isfile(path) or is_picture(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in (".json", ".jsonl") or bool(
            _OPENS_AN_OBJECT.match(file.read(64))
        )
    return False


def replay(words: Sequence[str], options: RunOptions, overlay: Overlay | None) -> Generator[Event]:
    """Records that have no ids are tracked, on their motion alone."""
    options = RunOptions(out=options.out, show=options.show, start=options.start, end=options.end)
    require_safe(options, words)
    with ExitStack() as stack:
        outputs = Outputs(options, (), Sources(words), stack, overlay)
        for path in map(Path, dict.fromkeys(words)):
            file = Outcome(str(path))
            records = iter(progress(_records(path, file), path.name))
            for name, ours in groupby(records, key=lambda record: record.source):
                yield from _replayed(name, ours, path, outputs)
                if outputs.window and outputs.window.closed:
                    return
            if file.error:
                yield file


def _records(path: Path, outcome: Outcome) -> Iterator[Record]:
    """A fault is noted, and ends them."""
    last = None
    try:
        for where, line in streamed_lines(path):
            record = Record.from_json(line, path, where)
            if min(record.width, record.height) < 1:
                raise DetectError(f'{where}: the picture\'s "width" or "height" is missing.')
            if last and last.source == record.source and not _follows(record, last):
                raise DetectError(f"{where}: its time is not after that of the record before.")
            yield (last := record)
        if last is None:
            raise DetectError(f"{path} holds no records.")
    except DetectError as error:
        outcome.error = str(error)


def _follows(record: Record, last: Record) -> bool:
    return all(
        now == before if now is None or before is None else now > before
        for now, before in [(record.time, last.time), (record.clock, last.clock)]
    )


def _replayed(
    name: str, records: Iterator[Record], path: Path, outputs: Outputs
) -> Iterator[Event]:
    first, options = next(records), outputs.options
    records, outcome = chain([first], records), Outcome(name)
    # Only a file on this machine is opened, whatever a record names.
    places = (Path(name), path.parent / name, path.parent / Path(name).name)
    file = next((place for place in places if first.clock is None and os.path.isfile(place)), None)
    source = Source(file or path, Path((file or path).name))
    if first.time is None:
        for outcome.last in records:
            yield Scan.of(outcome.last, source, (), partial(read_image, file or path))
        yield outcome
        return
    reopen = partial(open_clip, file or path, is_image(file or path))
    with ExitStack() as stack:
        clip = _matching(file, first, stack) if options.out or options.show else None
        video = Replay(reopen)

        def read(index: int) -> Pixels:
            if clip is None:
                raise ItemError(f"{name} is not at hand.")
            return video.frame(index).pixels

        shots = (
            Shot(record, partial(read, record.frame or 0))
            for record in records
            if options.start <= max(record.time or 0, 0) < options.end
        )
        frames: Iterator[Frame] = chosen(clip.frames(), options, outcome) if clip else iter(())
        playback = Playback(source, outputs, outcome, stack)
        try:
            yield from playback.play(_with_ids(shots, outcome), clip, frames)
        except ItemError as error:
            outcome.error = str(error)
    yield outcome


def _matching(file: Path | None, first: Record, stack: ExitStack) -> Clip | None:
    """The video of these records, if it is still there."""
    if file:
        with suppress(ItemError):
            with closing(open_clip(file, is_image(file))) as clip:
                fits = next(clip.frames()).size == (first.width, first.height)
            if fits:
                return stack.enter_context(closing(open_clip(file, is_image(file))))
    log.warning("The video %s is not at hand, so the pictures have no photo.", first.source)
    return None


def _with_ids(shots: Iterator[Shot], outcome: Outcome) -> Shots:
    for shot in shots:
        if len(shot.record.found):
            rest = chain([shot], shots)
            yield from tracked(rest, False, outcome) if shot.record.found.ids is None else rest
            return
        yield shot
