"""`detector.evaluate`: score models or detections files against labels."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import sizes
from detector.core.detections import Detections
from detector.core.errors import DetectError, ItemError, listing
from detector.core.files import as_path
from detector.core.parallel import open_workers
from detector.core.processes import map_in_processes
from detector.core.progress import log, progress
from detector.datasets.dataset import Dataset
from detector.datasets.loading import PathsLike, read_dataset
from detector.evaluation.pairing import align_labels, detections_in
from detector.evaluation.result import Evaluation
from detector.media.images import read_image
from detector.metrics.protocols import COCO_MOST, require_protocol, score_labels
from detector.models.base import Detector
from detector.models.store import ModelLike, is_in_memory, load, threads_for
from detector.results.picture_folder import require_no_hidden
from detector.results.reports import DETECTOR_REPORT

PathLike = str | os.PathLike[str]


def evaluate(
    data: PathsLike,
    model: ModelLike | None = None,
    *,
    detections: PathLike | None = None,
    protocol: str = "voc",
    label: str | None = None,
    positives_only: bool = False,
    min_size: float | None = None,
    max_size: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
) -> Evaluation:
    """Score `model`, or the file `detections`, against the labels in `data`.

    The keywords are the options of `detect eval`. With `out`, it also writes the figures, the plots
    and the report to that folder.

    >>> detector.evaluate("test", "signs.npz").ap > 0.9
    True
    """
    if (model is None) == (detections is None):
        raise DetectError("Give either a model or a detections file.")
    job = Job(protocol, label, positives_only, min_size, max_size, threads, scheduler)
    models, files = [] if model is None else [model], [] if detections is None else [detections]
    return job.compare(data, models, files, out)[0]


@dataclass(frozen=True)
class _Finder:
    """A worker's task: it returns every model's candidates in one image, or why there are none."""

    models: list[Detector]
    min_size: float | None
    max_size: float | None

    def __call__(self, path: Path) -> list[Detections] | str:
        try:
            pixels = read_image(path, max(model.upsampling(self.min_size) for model in self.models))
        except ItemError as error:
            return str(error)
        return [model.detect(pixels, 0, self.min_size, self.max_size) for model in self.models]


@dataclass(frozen=True)
class Job:
    """How to score. The fields are the options of `detect eval`."""

    protocol: str = "voc"
    label: str | None = None
    positives_only: bool = False
    min_size: float | None = None
    max_size: float | None = None
    threads: int | None = None
    scheduler: str | None = None

    def compare(
        self,
        data: PathsLike,
        models: Sequence[ModelLike],
        files: Sequence[PathLike],
        out: PathLike | None = None,
    ) -> list[Evaluation]:
        """Score several models and files on the same images, with one set of plots."""
        require_protocol(self.protocol)
        if out is not None:
            require_no_hidden(as_path(out, "out"))  # the report shows sharp crops
            DETECTOR_REPORT.require_replaceable(Path(out))
        loaded = [load(model) for model in models]
        for each in loaded:
            each.limits(self.min_size, self.max_size)
        paths = [as_path(file, "detections") for file in files]
        dataset = self._read(data, [path for path in paths if path.exists()])
        if loaded or not dataset.samples:
            dataset.require_images()
        in_files = [detections_in(path, dataset) for path in paths]
        scanned = self._scan(dataset, loaded)
        kept = [n for n, found in enumerate(scanned) if not isinstance(found, str)]
        sampled = {sample.path for sample in dataset.samples}
        unreadable = [why for path, why in dataset.unreadable.items() if path not in sampled]
        unreadable += [found for found in scanned if isinstance(found, str)]
        if not kept:
            raise DetectError(f"{listing(unreadable)}\nThere is no image to score.".strip())
        dataset = replace(dataset, samples=[dataset.samples[n] for n in kept])
        results = []
        for number, (given, model) in enumerate(zip(models, loaded, strict=True)):
            found = [each[number] for each in scanned if not isinstance(each, str)]
            name = f"model {number + 1}" if is_in_memory(given) else str(given)
            results.append(self._score(name, dataset, found, model, unreadable))
        for file, found in zip(files, in_files, strict=True):
            results.append(
                self._score(str(file), dataset, [found[n] for n in kept], None, unreadable)
            )
        if out is not None:
            from detector.evaluation.writing import write_results  # matplotlib is slow to import

            write_results(Path(out), results)
        return results

    def _read(self, data: PathsLike, besides: list[Path]) -> Dataset:
        dataset = read_dataset(data, "test", besides).require_valid()
        for line in dataset.describe_left_out(most=3):
            log.warning("%s", line)
        dataset = dataset.only(self.label)
        if self.positives_only:
            dataset = replace(dataset, samples=[s for s in dataset.samples if len(s.boxes)])
        return dataset

    def _scan(self, dataset: Dataset, models: list[Detector]) -> list[list[Detections] | str]:
        if not models:
            return [[] for _ in dataset.samples]
        paths = [sample.path.absolute() for sample in dataset.samples]
        with open_workers(threads_for(models, self.threads), self.scheduler) as workers:
            finder = _Finder(models, self.min_size, self.max_size)
            found = map_in_processes(finder, paths, workers, all(m.thread_safe for m in models))
            pairs = zip(dataset.samples, progress(found, "Scanning", len(paths)), strict=True)
            return [dataset.unreadable.get(sample.path, each) for sample, each in pairs]

    def _score(
        self,
        name: str,
        dataset: Dataset,
        found: list[Detections],
        model: Detector | None,
        unreadable: list[str],
    ) -> Evaluation:
        if not dataset.labels:
            raise DetectError(
                f"{listing(unreadable)}\nThere is no labelled object to score against.".strip()
            )
        theirs = (
            model.labels if model else sorted({k for each in found for k in each.labels.tolist()})
        )
        found, shared = align_labels(found, theirs, dataset.labels)
        # A file does not say what it looked for: a class that it never found scores 0.
        labels = shared if model else dataset.labels
        if len(labels) < len(dataset.labels):
            log.warning(
                "Scoring %s only: %s knows no other of these classes.", ", ".join(labels), name
            )
        scores = score_labels(dataset.samples, found, labels, self.protocol)
        if self.protocol == "coco" and (crowded := _crowded(dataset, labels)):
            log.warning(
                "The coco protocol takes %d detections of a class in an image, and %s has more "
                "objects than that, so AP is too low. The voc protocol has no such limit.",
                *(COCO_MOST, crowded),
            )
        min_sizes = self._min_sizes(dataset, found, model)
        return Evaluation(
            name, self.protocol, list(dataset.samples), found, scores, min_sizes, unreadable, model
        )

    def _min_sizes(
        self, dataset: Dataset, found: list[Detections], model: Detector | None
    ) -> Array:
        if model and not self.min_size:
            shapes = (dataset.sizes[sample.path] for sample in dataset.samples)
            return np.array([model.min_size_in(*s, self.max_size or math.inf) for s in shapes])
        lowest = min((sizes(each.boxes)[:, 1].min() for each in found if len(each)), default=0)
        return np.full(len(found), self.min_size if model else lowest)


def _crowded(dataset: Dataset, labels: Sequence[str]) -> Path | None:
    """Return the first image with more objects of one class than the coco protocol can find."""
    for sample in dataset.samples:
        counts = Counter(sample.labels[~sample.ignore].tolist())
        if any(count > COCO_MOST for label, count in counts.items() if label in labels):
            return sample.path
    return None
