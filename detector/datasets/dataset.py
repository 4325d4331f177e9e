"""From the paths that a user gives to checked samples."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from detector.core.boxes import as_boxes, clip
from detector.core.errors import DetectError, ItemError, listing, suggestion
from detector.core.files import as_path
from detector.core.sample import Sample
from detector.datasets import coco, face_lists, folders, pascal, table, xml, yolo
from detector.datasets.discover import PER_IMAGE, Layout, Source, discover, split_named, split_of
from detector.datasets.entry import UNNAMED, Entry, Mark, as_label
from detector.datasets.finder import ImageFinder
from detector.media.folders import images_in
from detector.media.images import image_size

PathsLike = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_READERS: dict[str, Callable[[Path, ImageFinder], list[Entry]]] = {
    "PASCAL text": pascal.read,
    "VOC XML": xml.read_voc,
    "imglab XML": xml.read_imglab,
    "FDDB": face_lists.read_fddb,
    "WIDER FACE": face_lists.read_wider,
    "CSV": table.read,
}
_PREFERRED = {"train": ("train", "val"), "test": ("test", "val")}


@dataclass
class Dataset:
    samples: list[Sample] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    splits: dict[Path, str] = field(default_factory=dict)
    """By image, where the set has several."""
    sizes: dict[Path, tuple[int, int]] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)
    """Why, by the path of a sample."""
    lost: list[str] = field(default_factory=list)
    """Unreadable images that became no sample, as their boxes depend on their size."""
    unlabelled: list[Path] = field(default_factory=list)
    """Images that no label file mentions. They are never mined and never scored."""
    errors: list[str] = field(default_factory=list)
    """Faults in the labels."""
    image_ids: dict[coco.Id, Path] = field(default_factory=dict)
    categories: dict[coco.Id, str] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return sorted({str(label) for s in self.samples for label in s.labels[~s.ignore]})

    @property
    def unusable(self) -> list[str]:
        return [*self.lost, *self.unreadable.values()]

    def require_sound(self) -> "Dataset":
        if self.errors:
            raise DetectError(listing(self.errors))
        return self

    def only(self, label: str | None) -> "Dataset":
        """With the boxes of one class. Boxes that have no name take this one."""
        if label is None:
            return self
        if self.labels == [UNNAMED]:
            samples = [replace(s, labels=np.full(len(s.labels), label)) for s in self.samples]
        elif label in self.labels:
            samples = [sample.select(sample.labels == label) for sample in self.samples]
        else:
            raise DetectError(f"No box is labelled '{label}'. {suggestion(label, self.labels)}")
        return replace(self, samples=samples)


def as_paths(paths: PathsLike) -> list[Path]:
    several = isinstance(paths, Iterable) and not isinstance(paths, str)
    if not (listed := list(paths) if several else [paths]):  # type: ignore[arg-type]
        raise DetectError("No data was given. Name a labelled folder or a label file.")
    return [as_path(path, "The data") for path in listed]


def read_dataset(paths: PathsLike, purpose: str | None = None) -> Dataset:
    """Read label files and folders. From a folder that has several splits, take the one for
    `purpose` ("train" or "test"), or all of them."""
    dataset, seen = Dataset(), dict[Path, tuple[Sample, str]]()
    finders: dict[Path, ImageFinder] = {}
    for path in as_paths(paths):
        layout = discover(path, finders)
        if not layout.sources:
            raise DetectError(_nothing_found(path, layout))
        for entry in _entries(layout, purpose, dataset):
            if sample := _sample(entry, dataset):
                _add(sample, entry, dataset, seen)
    dataset.unlabelled = [p for p in dataset.unlabelled if p.resolve() not in seen]
    dataset.samples = _one_spelling(dataset.samples)
    return dataset


def _one_spelling(samples: list[Sample]) -> list[Sample]:
    """`Car` and `car` are one class, under the commoner spelling. `A` and `a` stay apart."""
    counts = Counter(label for sample in samples for label in sample.labels.tolist())
    usual = {label.casefold(): label for label, _ in counts.most_common()[::-1]}
    names = {label: usual[label.casefold()] if len(label) > 1 else label for label in counts}
    return [replace(s, labels=np.array([names[k] for k in s.labels], np.str_)) for s in samples]


def _nothing_found(path: Path, layout: Layout) -> str:
    message = (
        f"Found no labels in {path}. Expected VOC or imglab XML, COCO JSON, YOLO or PASCAL text, "
        "FDDB or WIDER lists, a CSV with a header such as image,x1,y1,x2,y2,label, or folders "
        "pos/ and neg/."
    )
    others = ", ".join(file.name for file in layout.passed_over[:3])
    return f"{message} Not recognised: {others}." if others else message


def _chosen(splits: Iterable[str | None], purpose: str | None) -> set[str | None]:
    """Which of the splits present serve `purpose`. Files in no split go with training."""
    present = set(splits)
    if purpose is None or len(present - {None}) < 2:
        return present
    best = next(split for split in _PREFERRED[purpose] if split in present)
    return {best, None} if purpose == "train" else {best}


def _entries(layout: Layout, purpose: str | None, dataset: Dataset) -> list[Entry]:
    project_of = cache(yolo.find_project)
    wanted = _chosen((source.split for source in layout.sources), purpose)
    entries: list[Entry] = []
    mentioned: set[Path] = set()
    unread: list[Source] = []
    for source in layout.sources:
        # data.yaml may put a YOLO file in another split than its folder's name says.
        if source.split not in wanted and source.format != "YOLO":
            unread.append(source)
            continue
        if source.path in mentioned:  # labelled, though it lies under neg/
            continue
        try:
            found = _read_source(source, layout, dataset, project_of)
        except ItemError as error:
            dataset.lost.append(str(error))
            continue
        except DetectError as error:
            dataset.errors.append(str(error))
            continue
        for entry in found:
            by_folder = split_of(entry.image.parent, layout.root)
            entry.split = split_named(entry.split or "") or source.split or by_folder
            mentioned.add(entry.image)
        entries += found
        if source.format not in dataset.formats:
            dataset.formats.append(source.format)
    wanted = _chosen([e.split for e in entries] + [s.split for s in layout.sources], purpose)
    entries = [entry for entry in entries if entry.split in wanted]
    # Another split's list may well be about the other images in these folders.
    if layout.given.is_dir() and all(source.format in PER_IMAGE for source in unread):
        theirs = {source.path.stem for source in unread if source.format != "negatives"}
        used = sorted({e.image.parent for e in entries if e.image.parent.is_dir()})
        beside = (image for folder in used for image in images_in(folder) if image not in mentioned)
        dataset.unlabelled += [image for image in beside if image.stem not in theirs]
    return entries


def _read_source(
    source: Source, layout: Layout, dataset: Dataset, project_of: Callable[[Path], yolo.Project]
) -> list[Entry]:
    path = source.path
    match source.format:
        case "negatives":
            return [Entry(path, str(path))]
        case "crops":
            return folders.read_crop(path, folders.crop_label(path, layout.root) or UNNAMED)
        case "YOLO":
            return yolo.read(path, layout.finder, project_of(path.parent))
        case "COCO JSON":
            file = coco.read(path, layout.finder)
            dataset.categories |= file.categories
            return file.entries
        case other:
            return _READERS[other](path, layout.finder)


def _sample(entry: Entry, dataset: Dataset) -> Sample | None:
    size = None
    try:
        size = dataset.sizes[entry.image] = image_size(entry.image)
    except ItemError as error:
        dataset.unreadable[entry.image] = str(error)
    if size and entry.stated_size and all(entry.stated_size) and entry.stated_size != size:
        stated, real = ("{:g}x{:g}".format(*each) for each in (entry.stated_size, size))
        dataset.errors.append(
            f"{entry.where}: the labels are for a {stated} image, but {entry.image} is {real}. "
            "The boxes may be for a resized or unrotated copy."
        )
        return None
    marks = []
    for mark in entry.marks:
        if fault := _impossible(mark, size):
            box = "({:g}, {:g})-({:g}, {:g})".format(*mark.box)
            dataset.errors.append(f"{mark.where}: box {box} {fault}. Fix the box, or remove it.")
        else:
            marks.append(mark)
    boxes = as_boxes([mark.box for mark in marks])
    return Sample(
        entry.image,
        clip(boxes, *size) if entry.clip and size else boxes,
        np.array([as_label(mark.label) for mark in marks], np.str_),
        np.array([mark.ignore for mark in marks], bool),
        np.array([mark.crowd for mark in marks], bool),
        entry.exhaustive,
        entry.crop,
    )


def _impossible(mark: Mark, size: tuple[int, int] | None) -> str | None:
    x1, y1, x2, y2 = mark.box
    if x2 < x1:
        return "ends left of its start"
    if y2 < y1:
        return "ends above its start"
    if size and not mark.ignore and (x1 > size[0] or y1 > size[1] or x2 < 0 or y2 < 0):
        return "lies outside the {}x{} image".format(*size)
    return None


def _add(
    sample: Sample, entry: Entry, dataset: Dataset, seen: dict[Path, tuple[Sample, str]]
) -> None:
    """An image may be labelled twice, as when a folder holds two exports, if both agree."""
    if entry.image_id is not None:
        dataset.image_ids[entry.image_id] = sample.path
    first, where = seen.setdefault(sample.path.resolve(), (sample, entry.where))
    if first is sample:
        dataset.samples.append(sample)
        if entry.split:
            dataset.splits[sample.path] = entry.split
    elif first.boxes.shape != sample.boxes.shape or not np.allclose(
        np.sort(first.boxes, axis=0), np.sort(sample.boxes, axis=0), atol=1.5
    ):
        dataset.errors.append(
            f"{where} and {entry.where} give {sample.path.name} different boxes. "
            "Name only the label files to use."
        )
