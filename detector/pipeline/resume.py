"""`--resume`: takes over an interrupted run's records, if they are of the same search."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from detector.core.errors import DetectError, ItemError
from detector.core.progress import log
from detector.media.images import read_image
from detector.pipeline.detect import Search
from detector.pipeline.sinks import RecordSink
from detector.results.records import Record

_SAME_SCORE = 1e-3  # other CPUs round differently


def resume(sink: RecordSink, search: Search, can_repeat: bool) -> None:
    """Take over the records of the `--json` file, or refuse if they are of another search.

    If the file has no receipt and the search `can_repeat`, one photo is scanned again to compare.
    """
    count, photo, journal = 0, None, sink.journal
    for record in journal.earlier():
        if not journal.vouched:
            _require_possible(record, search)
        if record.frame is None and (len(record.found) or not (photo and len(photo.found))):
            photo = record
        sink.carry_over(record)
        count += 1
    if photo and can_repeat and not journal.vouched:
        _require_repeatable(photo, search)
    if count:
        log.info("Resuming after %d records. Their pictures are not written again.", count)


def _require_possible(record: Record, search: Search) -> None:
    """A file that was moved out of its folder has no receipt, so its records must speak for it."""
    if strangers := set(record.found.labels.tolist()) - set(search.labels):
        raise _refusal(f"it has '{min(strangers)}', which this --model does not find")
    tracked = record.found.ids is not None  # weak detections continue a track
    if not tracked and (record.found.scores < (least := min(search.thresholds))).any():
        raise _refusal(f"it has scores under this --threshold, {least:g}")


def _require_repeatable(record: Record, search: Search) -> None:
    with suppress(ItemError):
        pixels = read_image(Path(record.source), search.upsampling)
        again, before = search.passing(search.candidates(pixels)).scores, record.found.scores
        if len(again) != len(before) or not np.allclose(again, before, atol=_SAME_SCORE):
            raise _refusal(
                f"{record.source} gives other detections now, so the --model, --threshold, "
                "--min-size or --max-size differs"
            )


def _refusal(reason: str) -> DetectError:
    return DetectError(
        f"The --json file is from a run with other settings: {reason}. "
        "Repeat the first command with --resume, or start again without it."
    )
