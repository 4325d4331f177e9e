"""A folder of photos that is being labelled."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from detector.core.boxes import as_boxes
from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.files import require_writable
from detector.core.guard import Receipts
from detector.core.merging import merged
from detector.core.progress import log, progress
from detector.core.sample import Sample
from detector.core.splits import TRAIN
from detector.datasets.dataset import Dataset
from detector.datasets.formats import labelme
from detector.datasets.layout import layout_of
from detector.datasets.loading import read_dataset
from detector.labelling.label_file import Box, LabelMeFile, Labels

NEW, STARTED, DONE, EMPTY, UNREADABLE = "new", "started", "done", "empty", "unreadable"


class LabelFolder:
    """Photos have numbers, in the order of their names. Any thread may use it.

    A photo's labels are its LabelMe file, which is read afresh each time. If it has none, they are
    what a file of another format said at the start. Such a file is never written.
    """

    def __init__(self, path: Path) -> None:
        layout = layout_of(path)
        if not layout.images:
            raise DetectError(f"There are no photos in {path}.")
        require_writable(path / "labels")
        self.path, self.photos = path, layout.images
        self.faults: dict[int, str] = {}
        """Why each of these photos, or its labels, cannot be read."""
        self.changes = 0
        """It counts the changes to what training would learn from."""
        self._lock, self._receipts_in = threading.RLock(), cache(Receipts)
        self._stems = Counter(str(photo.with_suffix("")).casefold() for photo in self.photos)
        dataset, tree = Dataset([]), layout.tree([])
        with suppress(DetectError):  # it has no labels yet
            dataset = read_dataset(path)
        for error in dataset.errors[:10]:
            log.warning("%s", error)
        self._others = {sample.path: sample for sample in dataset.samples}
        splits = (
            dataset.splits.get(p) or tree.split_of(layout.parts(p.parent)) for p in self.photos
        )
        self._for_training = [split in (None, TRAIN) for split in splits]
        self._damaged = set[int]()
        self._known: dict[int, Labels] = {}
        for number in progress(range(len(self.photos)), "Reading labels"):
            with suppress(DetectError):
                self.read(number)

    def name_of(self, number: int) -> str:
        return self.photos[number].relative_to(self.path).as_posix()

    def state_of(self, number: int) -> str:
        if number in self.faults:
            return UNREADABLE
        if (labels := self._known.get(number)) and labels.done:
            return DONE if labels.boxes else EMPTY
        return NEW if labels is None else STARTED

    def classes(self) -> Counter[str]:
        """Count each class's boxes, without the drafts."""
        known = list(self._known.values())
        return Counter(box.label for labels in known for box in labels.boxes if not box.draft)

    def read(self, number: int) -> Labels:
        """Return a photo's labels as they are on disk."""
        with self._lock:
            return self._opened(number)[1]

    def save(self, number: int, base: Labels, mine: Labels) -> Labels:
        """Write the changes that made `mine` of `base`, and return what is now on disk.

        That differs from `mine` if another tab or program has changed the labels since `base`.
        """
        with self._lock:
            file, theirs = self._opened(number)
            done = theirs.done if mine.done == base.done else mine.done
            boxes = merged(base.boxes, mine.boxes, theirs.boxes)
            labels = Labels(tuple(box for box in boxes if not (done and box.draft)), done)
            file.write(labels)
            self._note(number, labels)
            return labels

    def rename(self, old: str, new: str) -> None:
        """Rename a class in every photo. If `new` is a class already, the two become one."""
        for number, labels in list(self._known.items()):
            if any(box.label == old for box in labels.boxes):
                base = self.read(number)
                boxes = (
                    b._replace(label=as_label(new)) if b.label == old else b for b in base.boxes
                )
                self.save(number, base, base._replace(boxes=tuple(boxes)))

    def pass_over(self, number: int, error: Exception, damaged: bool = False) -> None:
        """Name, once, a photo that is `damaged`, or whose labels cannot be read just now."""
        if number not in self.faults:
            log.warning("%s", error)
        self.faults[number] = str(error)
        self._damaged |= {number} if damaged else set()

    def samples(self) -> list[Sample]:
        """Return the photos that are done, but for those of a test or validation split."""
        with self._lock:
            return list(self._samples())

    def _samples(self) -> Iterator[Sample]:
        for number, (boxes, done) in sorted(self._known.items()):
            if done and self._for_training[number] and number not in self.faults:
                labels = np.array([box.label for box in boxes], np.str_)
                ignore = np.array([b.ignore or b.label == labelme.REGION for b in boxes], bool)
                corners = as_boxes([box.box for box in boxes])
                yield Sample(self.photos[number], corners, labels, ignore, ignore)

    def _opened(self, number: int) -> tuple[LabelMeFile, Labels]:
        photo = self.photos[number]
        try:
            file = LabelMeFile(photo, self._stems[str(photo.with_suffix("")).casefold()] > 1)
            labels = file.labels(self._receipts_in(photo.parent).is_unedited(file.path.name))
        except (DetectError, OSError) as error:
            self.pass_over(number, error)
            raise DetectError(str(error)) from error
        if number not in self._damaged:
            self.faults.pop(number, None)
        if labels:
            self._others.pop(photo, None)
        elif sample := self._others.get(photo):
            rows = zip(sample.boxes, sample.labels, sample.ignore, sample.crowd, strict=True)
            labels = Labels(tuple(Box.of(b, label, False, *more) for b, label, *more in rows), True)
        self._note(number, labels)
        return file, labels or Labels()

    def _note(self, number: int, labels: Labels | None) -> None:
        both = self._known.pop(number, None), labels
        before, after = (set(each.boxes) if each and each.done else None for each in both)
        self.changes += before != after
        if labels:
            self._known[number] = labels
