"""Looks over a data set. It is the work of `detect check`, and the first step of training."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detector.core.boxes import sizes
from detector.core.errors import DetectError, ItemError, counted, listing
from detector.core.parallel import Workers, open_workers
from detector.core.sample import Sample
from detector.datasets.dataset import Dataset, under_headings
from detector.datasets.inspection import Pair, inspect_images
from detector.datasets.loading import PathsLike, read_dataset
from detector.media.image_files import require_within_limit
from detector.training.config import METHODS
from detector.training.method import Config, Framing

CROP_SLACK = 1.5  # a negative no larger than this many positive crops is a crop too


@dataclass(frozen=True)
class Check:
    dataset: Dataset
    unreadable: dict[Path, str]
    duplicates: list[Pair]
    alike: list[Pair]
    samples: list[Sample]
    """The readable images. Boxes that are left out of training are marked as ignored."""
    framing: Framing | None
    left_out: list[str]
    errors: list[str]
    """What stops training."""

    def require_valid(self, most: int = 10) -> Framing:
        if self.errors or self.framing is None:
            raise DetectError(listing(self.errors, most))
        return self.framing

    def related(self) -> list[tuple[int, int]]:
        """Return the pairs of duplicate or alike images, as rows of `samples`."""
        row = {sample.path: n for n, sample in enumerate(self.samples)}
        return [(row[a], row[b]) for a, b in self.duplicates + self.alike if a in row and b in row]

    def require_readable(self) -> None:
        if self.unreadable:
            raise DetectError(
                f"Training would leave out {counted(len(self.unreadable), 'image')}. "
                f"The first: {next(iter(self.unreadable.values()))}"
            )

    def summary(self) -> list[str]:
        samples = self.dataset.samples
        splits = Counter(self.dataset.splits.values())
        by_split = (
            f" ({', '.join(f'{n} {name}' for name, n in splits.items())})"
            if len(splits) > 1
            else ""
        )
        empty = sum(not len(sample.boxes) for sample in samples)
        ignored = sum(int(sample.ignore.sum()) for sample in samples)
        lines = [
            f"Format: {', '.join(self.dataset.formats) or 'none that could be read'}",
            f"Images: {len(samples)}{by_split}, {empty} with no objects",
            f"Boxes: {sum(len(s.boxes) for s in samples) - ignored}, and {ignored} to ignore",
        ]
        for label in self.dataset.labels:
            shapes = np.concatenate(
                [sizes(s.boxes[(s.labels == label) & ~s.ignore]) for s in samples]
            )
            low, middle, high = np.percentile(shapes[:, 1], [0, 50, 100])
            aspects = np.percentile(shapes[:, 0] / np.maximum(shapes[:, 1], 1e-9), [5, 50, 95])
            lines.append(
                f"  {label}: {len(shapes)} boxes, {low:.0f} to {high:.0f} px high (median "
                f"{middle:.0f}), width/height {aspects[0]:.2f} to {aspects[2]:.2f} "
                f"(median {aspects[1]:.2f})"
            )
            if self.framing and (framed := self.framing.describe(label)):
                lines.append(f"    {framed}")
        return lines

    def findings(self, most: int) -> list[str]:
        """List everything amiss but the `errors`, and name the first `most` of each kind."""
        splits = self.dataset.splits
        kinds = {
            "Missing or unreadable images": list(self.unreadable.values()),
            "Boxes left out of training": self.left_out,
        }
        for heading, pairs, verb in (
            ("Duplicate images", self.duplicates, "="),
            ("Images that look alike", self.alike, "is like"),
        ):
            for first, later in pairs:
                across = " across splits (they flatter the test score)"
                across *= splits.get(first) != splits.get(later)
                kinds.setdefault(heading + across, []).append(f"{later} {verb} {first}")
        return self.dataset.describe_left_out(most) + under_headings(kinds, most)


def check_data(data: PathsLike, config: Config, label: str | None, threads: int | None) -> Check:
    """Check every split. Faults in the labels are reported, unless they leave no image at all."""
    dataset = read_dataset(data)
    if not dataset.samples:
        dataset.require_valid().require_images()
    with open_workers(threads) as workers:
        return check(dataset.only(label), config, workers)


def check(dataset: Dataset, config: Config, workers: Workers) -> Check:
    paths = [s.path for s in dataset.samples if s.path not in dataset.unreadable]
    damaged, duplicates, alike = inspect_images(paths, workers)
    dataset = replace(dataset, unreadable={**dataset.unreadable, **damaged})
    unreadable, errors = dict(dataset.unreadable), list(dataset.errors)
    samples = [s for s in dataset.samples if s.path not in unreadable]
    try:
        training = [s for s in samples if dataset.splits.get(s.path, "train") == "train"]
        dataset.require_images()
        framing = METHODS[config.method].frame(training or samples, config)
    except DetectError as error:
        return Check(
            dataset, unreadable, duplicates, alike, samples, None, [], errors or [str(error)]
        )
    left_out: list[str] = []
    scale = framing.upsampling
    crops = [dataset.sizes[sample.path] for sample in samples if sample.crop]
    crop_size = CROP_SLACK * np.max(crops, axis=0) if crops else np.zeros(2)
    usable = []
    for sample in samples:
        width, height = dataset.sizes[sample.path]
        try:
            require_within_limit(width * scale, height * scale, f"{sample.path}, upsampled,")
        except ItemError as error:
            unreadable[sample.path] = str(error)
            continue
        crop = sample.crop or (not len(sample.boxes) and bool(((width, height) <= crop_size).all()))
        usable.append(replace(sample, ignore=_ignored(sample, framing, left_out), crop=crop))
    return Check(dataset, unreadable, duplicates, alike, usable, framing, left_out, errors)


def _ignored(sample: Sample, framing: Framing, left_out: list[str]) -> np.ndarray:
    ignore, shapes = sample.ignore.copy(), sizes(sample.boxes).tolist()
    for row in np.flatnonzero(~ignore):
        width, height = shapes[row]
        if reason := framing.unfit(width, height, sample.labels[row]):
            ignore[row] = True
            left_out.append(f"{sample.path}: a {width:.0f}x{height:.0f} box is {reason}")
    return ignore
