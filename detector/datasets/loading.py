"""From the paths that a user gives to a data set."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from detector.core.errors import DetectError, ItemError, counted, listing
from detector.core.files import as_path
from detector.core.parsing import Id
from detector.core.sample import Sample
from detector.core.splits import ORDER, TEST, TRAIN, chosen, most_held_out, split_named
from detector.datasets import folders, samples
from detector.datasets.dataset import Dataset
from detector.datasets.entry import Mark
from detector.datasets.formats import FORMATS
from detector.datasets.layout import layout_of
from detector.datasets.reading import NOT_LABELS, UNLISTED, Labelled, Reader
from detector.media.images import image_size
from detector.results.pairing import OTHER_FOLDER, Images

T = TypeVar("T")
PathsLike = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_HOW_TO_LABEL = (
    "To make some, draw a box around each object with a free tool. labelme (`pip install labelme`) "
    "and X-AnyLabeling save JSON beside each photo, which we read as it is. From CVAT export "
    "'CVAT for images', and from Label Studio 'JSON'."
)


def as_paths(paths: PathsLike) -> list[Path]:
    several = isinstance(paths, Iterable) and not isinstance(paths, str)
    if not (listed := list(paths) if several else [paths]):  # type: ignore[arg-type]
        raise DetectError("No data was given. Name a labelled folder or a label file.")
    return [as_path(path, "The data") for path in listed]


def read_dataset(
    paths: PathsLike, purpose: str | None = None, besides: Collection[Path] = ()
) -> Dataset:
    """Read label files and folders, but for the files in `besides`. Of a path that has several
    splits, take those for `purpose`: "train", "test", or None for all."""
    layouts = [layout_of(path) for path in dict.fromkeys(as_paths(paths))]
    for layout in layouts if besides else ():
        layout.files = [
            f for f in layout.files if f == layout.given or not any(map(f.samefile, besides))
        ]
    pictures = [image for layout in layouts for image in (*layout.images, *layout.nearby)]
    images = Images(pictures)
    readers = [Reader(layout, images, purpose) for layout in layouts]
    origins = {source.origin for reader in readers for source in reader.sources}
    origins |= {path.with_suffix("") for reader in readers for path in reader.unread}
    for layout in layouts:
        origins |= {
            f for f in {i.parent for i in layout.images} if folders.is_negative(f, layout.root)
        }
    images.answer_to(origins)
    searched = ", ".join(
        dict.fromkeys(str(folder.resolve()) for each in layouts for folder in each.searched)
    )
    found = [reader.labelled(images) for reader in readers]
    builder = _Builder(
        images, searched, {images.identity(each.image) for part in found for each in part}
    )
    for reader, labelled in zip(readers, found, strict=True):
        builder.take(reader, labelled, purpose)
    return builder.dataset()


@dataclass
class _Builder:
    images: Images
    searched: str
    mentioned: set[str]
    kept: list[Labelled] = field(default_factory=list)
    unlabelled: list[Path] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    errors: list[str] = field(default_factory=list)

    def take(self, reader: Reader, found: list[Labelled], purpose: str | None) -> None:
        """The part of one given path that serves `purpose`."""
        layout, identity = reader.layout, self.images.identity
        if not (
            found
            or reader.faults
            or reader.sources
            or self.mentioned & set(map(identity, layout.images))
        ):
            raise DetectError(_nothing_found(reader))
        # An image in two splits belongs to the one that is held out.
        held: dict[str, str | None] = {}
        for each in found:
            if each.split != UNLISTED:
                held[identity(each.image)] = most_held_out(
                    [held.get(identity(each.image)), each.split]
                )
        for each in found:
            each.split = held.get(identity(each.image), UNLISTED)
        broken = {s: reader.split_of(s.origin) for s in reader.sources if s.error}
        present = {*held.values(), *broken.values()}
        wanted = chosen(present, purpose)
        if present and not wanted:
            if layout.given.is_dir() and split_named(layout.given.absolute().name) != TEST:
                raise DetectError(
                    f"{layout.given} holds only a test split. "
                    "Name that folder or file itself to train on it."
                )
            wanted = present
        self.kept += [each for each in found if each.split in wanted]
        self.errors += reader.faults + [
            s.error for s, split in broken.items() if s.error and split in wanted
        ]
        used = {each.source for each in found if each.split in wanted}
        notes = [note for source in reader.sources if source in used for note in source.left_out]
        for heading, item in reader.left_out + notes:
            self.left_out[heading].append(item)
        self._note_splits(reader, found, wanted, purpose)
        stems = {source.path.stem for source in broken}
        loose = [
            i for i in layout.images if identity(i) not in self.mentioned and i.stem not in stems
        ]
        if reader.unread:
            names = ", ".join(map(str, reader.unread))
            self._say(
                f"Not read, as training labels: {names}. Images in no other list: {len(loose)}."
            )
        else:
            self.unlabelled += [i for i in loose if reader.split_of(i.parent) in {*wanted, None}]

    def _note_splits(
        self, reader: Reader, found: list[Labelled], wanted: set[str | None], purpose: str | None
    ) -> None:
        given = reader.layout.given
        counts = Counter(split for split, _ in {(e.split, e.image) for e in found})
        self.left_out["Labelled images that no list of a split names (not used)"] += [
            str(each.image) for each in found if each.split == UNLISTED
        ]

        def described(splits: Iterable[str | None]) -> str:
            names = {
                s: f"the {s} split" if s else "no split" for s in (*ORDER, None) if s in splits
            }
            return " and ".join(
                f"{counted(counts[s], 'image')} in {name}" for s, name in names.items()
            )

        if others := counts.keys() - wanted - {UNLISTED}:
            self._say(f"{given}: using {described(wanted)}; leaving out {described(others)}.")
        elif purpose == TEST and TRAIN in wanted:
            self._say(f"{given} has no test split, so this score includes its training images.")

    def _say(self, sentence: str) -> None:
        self.left_out[sentence].append(sentence)

    def dataset(self) -> Dataset:
        unreadable: dict[Path, str] = {}
        sizes: dict[Path, tuple[int, int]] = {}
        by_image: dict[str, dict[object, tuple[Labelled, list[Mark]]]] = defaultdict(dict)
        for each in self.kept:
            if (marks := self._marks(each, sizes, unreadable)) is not None:
                # One list may spell a name in two ways.
                by_image[self.images.identity(each.image)].setdefault(each.source, (each, []))[
                    1
                ].extend(marks)
        parts = [part for versions in by_image.values() for part in versions.values()]
        names = samples.spellings(mark.label for _, marks in parts for mark in marks)
        made = [
            self._sample(list(versions.values()), names, sizes) for versions in by_image.values()
        ]
        firsts = [next(iter(versions.values()))[0] for versions in by_image.values()]
        paths = dict(zip(by_image, (sample.path for sample in made), strict=True))
        self._note_vanished(made)
        return Dataset(
            made,
            list(dict.fromkeys(each.source.format.name for each in self.kept)),
            {each.image: each.split for each in firsts if each.split},
            sizes,
            unreadable,
            list(dict.fromkeys(self.unlabelled)),
            dict(self.left_out),
            list(dict.fromkeys(self.errors)),
            _unanimous(
                (e.entry.image_id, paths[self.images.identity(e.image)])
                for e, _ in parts
                if e.entry.image_id is not None
            ),
            _unanimous(
                item
                for s in dict.fromkeys(e.source for e in self.kept)
                for item in s.categories.items()
            ),
        )

    def _marks(
        self, each: Labelled, sizes: dict[Path, tuple[int, int]], unreadable: dict[Path, str]
    ) -> list[Mark] | None:
        """In pixels; None if the entry makes no sample."""
        entry, image, match = each.entry, each.image, each.match
        try:
            if not (entry.name.strip() or each.source.format.per_image) or "\0" in entry.name:
                raise DetectError(f"{entry.where}: the image has no file name.")
            if match.ambiguous:
                raise DetectError(f"{entry.where}: {match.doubt}. Rename one, or state the folder.")
            if entry.has_other_shapes and not entry.marks:
                self.left_out["Images whose only shapes give no box (not used)"].append(str(image))
                return None
            if match.image and match.doubt:
                self.left_out[OTHER_FOLDER].append(match.doubt)
            if not match.image and each.source.format.partial:
                self.left_out["Listed images that are not here"].append(entry.name)
                return None
            if not match.image:
                name = entry.name[:200] or f"named {each.source.path.stem}"
                raise ItemError(
                    f"{entry.where}: the image {name} is missing from {self.searched}"
                    + (f" ({match.doubt})." if match.doubt else ".")
                )
            sizes[image] = sizes.get(image) or image_size(image)
        except ItemError as error:
            unreadable[image] = str(error)
            if entry.crop or (entry.shares and not entry.stated_size):
                return None
        except DetectError as error:
            self.errors.append(str(error))
            return None
        try:
            marks = samples.marks_in_pixels(entry, image, sizes.get(image))
        except DetectError as error:
            self.errors.append(str(error))
            return None
        faults = [samples.fault_of(mark, sizes.get(image)) for mark in marks]
        self.errors += filter(None, faults)
        return [mark for mark, fault in zip(marks, faults, strict=True) if not fault]

    def _sample(
        self,
        versions: list[tuple[Labelled, list[Mark]]],
        names: dict[str, str],
        sizes: dict[Path, tuple[int, int]],
    ) -> Sample:
        """An image may be labelled twice, as when a folder holds two exports, if both agree. The
        version that knows more is taken: YOLO, for one, cannot mark a box as difficult."""
        made = []
        for each, marks in versions:
            marks, repeats = samples.without_repeats(marks, names)
            self.left_out["Repeated boxes (each counts once)"] += [mark.where for mark in repeats]
            made.append(samples.sample_of(each.entry, marks, each.image, sizes.get(each.image)))
            if not samples.agree(made[0], made[-1]):
                self.errors.append(
                    f"{versions[0][0].entry.where} and {each.entry.where} give {each.image.name} "
                    "different boxes. Name only the label files to use."
                )
        return max(made, key=samples.fullness)

    def _note_vanished(self, made: list[Sample]) -> None:
        usable = {label for s in made for label in s.labels[~s.ignore].tolist()}
        crowds = Counter(label for s in made for label in s.labels[s.crowd].tolist())
        for label, count in Counter(k for s in made for k in s.labels.tolist()).items():
            if label not in usable:
                mark = "crowds (iscrowd)" if crowds[label] == count else "difficult or ignored"
                self._say(
                    f"All boxes of '{label}' ({count}) are marked as {mark}, so that class is "
                    "neither trained nor scored."
                )


def _unanimous(pairs: Iterable[tuple[Id, T]]) -> dict[Id, T]:
    """Less the ids to which two files give different meanings."""
    meanings = defaultdict(set)
    for key, value in pairs:
        meanings[key].add(value)
    return {key: values.pop() for key, values in meanings.items() if len(values) == 1}


def _nothing_found(reader: Reader) -> str:
    layout = reader.layout
    others = [item for heading, item in reader.left_out if heading == NOT_LABELS]
    if layout.given in layout.files and others:
        known = ", ".join(each.name for each in FORMATS)
        return f"We read {known}.\n{layout.given} is not labels: {others[0].partition(': ')[2]}."
    lines = [f"Not labels: {listing(others, 3)}"] if others else []
    if layout.images:
        lines += [
            f"{layout.given} has {counted(len(layout.images), 'image')} and no labels. "
            + _HOW_TO_LABEL
        ]
    else:
        lines += [f"Found no labels and no images in {layout.given}."]
    return "\n".join(lines)
