"""The model in the loop: it learns from the photos that are done, and drafts the next ones."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from detector.core.boxes import sizes
from detector.core.detections import Detections
from detector.core.errors import DetectError
from detector.core.files import free_name
from detector.core.sample import Sample
from detector.labelling.folder import NEW, STARTED, LabelFolder
from detector.labelling.label_file import Box
from detector.media.images import read_image
from detector.metrics.protocols import score_labels
from detector.models.base import Detector
from detector.models.store import load
from detector.pipeline.detect import Search

LEAST_PHOTOS = 3  # with objects, before the first training
LEAST_CHANGES, CHANGED_SHARE = 2, 0.2  # of the photos that it last learned from
MOST_COMPARED = 20  # photos on which the model of -m is scored
MODEL_NAME = "model.npz"


class Round(NamedTuple):
    """One finished training."""

    photos: int
    ap: float | None
    """It is on held-out photos."""


class Assistant:
    """It trains in another process, at the lowest priority, so that the page stays quick.

    `given` drafts until our own model scores as well as it does on the user's labels.
    """

    def __init__(self, folder: LabelFolder, given: Search | None, options: Sequence[str]) -> None:
        """`options` are more words for `detect train`."""
        self._folder, self._drafter, self._options = folder, given, options
        self._given = given
        self.model: Detector | None = None
        """It is that of the last training."""
        self._order = np.random.default_rng(0).permutation(len(folder.photos)).tolist()
        self._renamed, self._learned_at = dict[str, str](), 0
        self._wake, self._closed = threading.Event(), False
        self._process: subprocess.Popen[str] | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self.rounds: list[Round] = []
        self.training = 0
        """The number of photos that it is learning from just now."""
        self.wants_saving, self.error = False, ""
        self.saved: Path | None = None

    @property
    def drafter(self) -> str | None:
        """Say whose drafts the page shows: "given", "own", or nobody's."""
        if not self._drafter:
            return None
        return "given" if self._drafter is self._given else "own"

    def start(self) -> None:
        self._thread.start()
        self.wake()

    def wake(self) -> None:
        """Say that the labels have changed."""
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self.wake()
        if self._process:
            self._process.kill()
        if self._thread.is_alive():
            self._thread.join(5)

    def draft(self, number: int) -> list[Box]:
        if not (search := self._drafter):
            return []
        found = _found(search, self._folder.photos[number])
        names = (self._renamed.get(label, label) for label in found.labels.tolist())
        return [Box.of(box, label, True) for box, label in zip(found.boxes, names, strict=True)]

    def suggested(self, count: int) -> list[int]:
        """Return the photos to offer next. They are mixed, as neighbours are often alike."""
        waiting = (n for n in self._order if self._folder.state_of(n) in (NEW, STARTED))
        return [number for number, _ in zip(waiting, range(count), strict=False)]

    def rename(self, old: str, new: str) -> None:
        self._folder.rename(old, new)
        self._renamed = {a: new if b == old else b for a, b in ({old: old} | self._renamed).items()}
        self.wake()

    def save(self) -> None:
        """Ask for a model of all the photos that are done. `saved` names it once it is written."""
        if not _with_objects(self._folder.samples()):
            raise DetectError(
                "There is nothing to learn from yet. Mark a photo with boxes as done."
            )
        self.wants_saving, self.error = True, ""
        self.wake()

    def is_due(self) -> bool:
        """Decide whether enough has changed to be worth a training."""
        changes, learned = self._folder.changes - self._learned_at, self.rounds[-1:]
        if self.wants_saving:
            return bool(changes) or not self.model
        enough = max(LEAST_CHANGES, CHANGED_SHARE * learned[0].photos) if learned else 1
        return changes >= enough and _with_objects(self._folder.samples()) >= LEAST_PHOTOS

    def train(self) -> None:
        """Learn from the photos that are done, and wait for that."""
        self._learned_at, samples = self._folder.changes, self._folder.samples()
        self.training, renamed = len(samples), self._renamed
        try:
            model = self._trained_on(samples)
        except DetectError:
            self.model = None  # it is out of date, and so must not be saved
            raise
        finally:
            self.training = 0
        self.model = replace(
            model, card={**model.card, "trained_on": self._folder.path.resolve().name}
        )
        ap = model.card["held_out"].get("ap")
        if self.drafter != "given" or (ap or 0) >= self._given_ap(samples):
            self._drafter = Search((model,), None)
            self._renamed = {} if self._renamed is renamed else self._renamed
        self.rounds.append(Round(len(samples), ap))
        self.error = ""

    def _work(self) -> None:
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            saving = self.wants_saving
            try:
                if self.is_due():
                    self.train()
                if saving and self.model:
                    path = self.saved or free_name(self._folder.path / MODEL_NAME)
                    self.model.save(path)
                    self.saved = path
            except (DetectError, OSError) as error:
                self.error = str(error)
            self.wants_saving &= not saving

    def _trained_on(self, samples: list[Sample]) -> Detector:
        with TemporaryDirectory(prefix="detect-") as scratch:
            labels, output = Path(scratch, "labels.json"), Path(scratch, MODEL_NAME)
            labels.write_text(json.dumps(_as_coco(samples)))
            words = "train", str(labels), "-o", str(output), "--config", "best", *self._options
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", "-m", "detector", *words],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
            if hasattr(os, "setpriority"):
                os.setpriority(os.PRIO_PROCESS, process.pid, 19)
            if self._closed:
                process.kill()
            said = process.communicate()[1].strip()
            if not output.exists():
                raise DetectError(said.rpartition("Error: ")[2][-500:] or "Training was stopped.")
            return load(output)

    def _given_ap(self, samples: list[Sample]) -> float:
        assert self._given is not None
        some = samples[:: len(samples) // MOST_COMPARED + 1]
        found = [_found(replace(self._given, threshold=0), sample.path) for sample in some]
        found = [x.with_columns(labels=[self._renamed.get(k, k) for k in x.labels]) for x in found]
        labels = sorted({label for s in some for label in s.labels[~s.ignore].tolist()})
        return float(np.mean([score.ap for score in score_labels(some, found, labels)] or [1]))


def _found(search: Search, photo: Path) -> Detections:
    pixels = read_image(photo, search.upsampling)
    return search.detections(pixels, search.only_wanted(search.candidates(pixels)))


def _with_objects(samples: list[Sample]) -> int:
    return sum(not sample.ignore.all() for sample in samples)


def _as_coco(samples: list[Sample]) -> dict[str, object]:
    ids = {label: n for n, label in enumerate(sorted({k for s in samples for k in s.labels}))}
    boxes = [
        {
            "image_id": n,
            "category_id": ids[label],
            "bbox": [*box[:2], *size],
            "iscrowd": int(ignore),
        }
        for n, s in enumerate(samples)
        for box, size, label, ignore in zip(
            s.boxes, sizes(s.boxes), s.labels, s.ignore, strict=True
        )
    ]
    return {
        "images": [{"id": n, "file_name": str(s.path.absolute())} for n, s in enumerate(samples)],
        "categories": [{"id": n, "name": label} for label, n in ids.items()],
        "annotations": boxes,
    }
