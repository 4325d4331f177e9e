"""Loading a data set from the paths that a user gives."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from detector.core.errors import DetectError, ItemError, counted, listing
from detector.core.files import as_path
from detector.core.guard import Receipts
from detector.core.parsing import Id
from detector.core.sample import Sample
from detector.core.splits import ORDER, TEST, TRAIN, chosen, most_held_out, split_named
from detector.datasets import folders, samples
from detector.datasets.dataset import Dataset
from detector.datasets.entry import Mark
from detector.datasets.formats import FORMATS
from detector.datasets.layout import layout_of
from detector.datasets.reading import NOT_LABELS, UNLISTED, Labelled, ParsedFile, Reader
from detector.media.folders import is_image
from detector.media.images import image_size
from detector.results.pairing import OTHER_FOLDER, Images

T = TypeVar("T")
PathsLike = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_Version = tuple[Labelled, list[Mark]]
"""The boxes, in pixels, that one label file gives to one image."""

_HOW_TO_LABEL = (
    "To make some, run `detect label` on that folder. We also read the JSON that labelme and "
    "X-AnyLabeling save beside each photo. From CVAT export 'CVAT for images', and from Label "
    "Studio 'JSON'."
)
_REPLACED = "Images whose labels were corrected in `detect label` (the LabelMe file is used)"
_UNFINISHED = "Images not yet marked as done in `detect label` (not used)"
_UNEDITED = "Drafts from --export that nobody has edited (used as if they were right)"


def as_paths(paths: PathsLike) -> list[Path]:
    """Return one path or several as a list, which must not be empty."""
    several = isinstance(paths, Iterable) and not isinstance(paths, str)
    if not (listed := list(paths) if several else [paths]):  # type: ignore[arg-type]
        raise DetectError("No data was given. Name a labelled folder or a label file.")
    return [as_path(path, "The data") for path in listed]


def read_dataset(
    paths: PathsLike,
    purpose: str | None = None,
    besides: Collection[Path] = (),
    nearby: Sequence[Path] = (),
) -> Dataset:
    """Read label files and folders into one data set, skipping the files in `besides`.

    If a path has several splits, `purpose` selects among them: "train", "test", or None for all.
    `nearby` are more images that the labels may be of.
    """
    layouts = [layout_of(path) for path in dict.fromkeys(as_paths(paths))]
    layouts[0].nearby += filter(is_image, nearby)
    for layout in layouts if besides else ():
        given = layout.given
        layout.files = [f for f in layout.files if f == given or not any(map(f.samefile, besides))]
    images = Images(image for layout in layouts for image in (*layout.images, *layout.nearby))
    readers = [Reader(layout, images, purpose) for layout in layouts]
    sources = (source for reader in readers for source in reader.sources)
    # A correction beside its image does not keep the labels in another folder from their images.
    origins = {s.origin for s in sources if not any(entry.corrected for entry in s.entries)}
    origins |= {path.with_suffix("") for reader in readers for path in reader.unread}
    for layout in layouts:
        parents = {image.parent for image in layout.images}
        origins |= {folder for folder in parents if folders.is_negative(folder, layout.root)}
    images.set_origins(origins)
    searched = dict.fromkeys(str(folder.resolve()) for each in layouts for folder in each.searched)
    found = [reader.labelled(images) for reader in readers]
    mentioned = {images.identity(each.image) for part in found for each in part}
    builder = _Builder(images, ", ".join(searched), mentioned)
    for reader, labelled in zip(readers, found, strict=True):
        builder.take(reader, labelled, purpose)
    return builder.dataset()


@dataclass
class _Builder:
    """A collector of the entries and messages of all given paths, which makes the `Dataset`."""

    images: Images
    searched: str
    """The folders that were searched for images, as text for messages."""
    mentioned: set[str]
    """The identities of the images that have an entry in any split."""
    kept: list[Labelled] = field(default_factory=list)
    unlabelled: list[Path] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    errors: list[str] = field(default_factory=list)
    sizes: dict[Path, tuple[int, int]] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)

    def take(self, reader: Reader, found: list[Labelled], purpose: str | None) -> None:
        """Keep the entries of one given path that serve `purpose`, and note what is left out."""
        layout, identity = reader.layout, self.images.identity
        has_labels = found or reader.faults or reader.sources
        if not has_labels and self.mentioned.isdisjoint(map(identity, layout.images)):
            raise DetectError(_nothing_found(reader))
        # An image in two splits belongs to the one that is held out.
        held: dict[str, str | None] = {}
        for each in found:
            if each.split != UNLISTED:
                key = identity(each.image)
                held[key] = most_held_out([held.get(key), each.split])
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
        self.errors += reader.faults
        self.errors += [s.error for s, split in broken.items() if s.error and split in wanted]
        used = {each.source for each in found if each.split in wanted}
        notes = [note for source in reader.sources if source in used for note in source.left_out]
        for heading, item in reader.left_out + notes:
            self.left_out[heading].append(item)
        self._note_splits(reader, found, wanted, purpose)
        stems = {source.path.stem for source in broken}
        loose = [image for image in layout.images if identity(image) not in self.mentioned]
        loose = [image for image in loose if image.stem not in stems]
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
        """Report which splits are used and which are left out."""
        given = reader.layout.given
        counts = Counter(split for split, _ in {(e.split, e.image) for e in found})
        self.left_out["Labelled images that no list of a split names (not used)"] += [
            str(each.image) for each in found if each.split == UNLISTED
        ]

        def described(splits: Iterable[str | None]) -> str:
            names = {split: f"the {split} split" if split else "no split" for split in splits}
            ordered = (split for split in (*ORDER, None) if split in names)
            return " and ".join(f"{counted(counts[s], 'image')} in {names[s]}" for s in ordered)

        if others := counts.keys() - wanted - {UNLISTED}:
            self._say(f"{given}: using {described(wanted)}; leaving out {described(others)}.")
        elif purpose == TEST and TRAIN in wanted:
            self._say(f"{given} has no test split, so this score includes its training images.")

    def _say(self, sentence: str) -> None:
        """Add a complete sentence to `left_out`, as a heading that is shown alone."""
        self.left_out[sentence].append(sentence)

    def dataset(self) -> Dataset:
        """Turn the kept entries into one checked sample per image."""
        identity = self.images.identity
        by_image: dict[str, dict[ParsedFile, _Version]] = defaultdict(dict)
        for each in self._in_force():
            if (marks := self._marks(each)) is not None:
                # One file may spell an image's name in two ways, so its entries are merged.
                _, merged = by_image[identity(each.image)].setdefault(each.source, (each, []))
                merged.extend(marks)
        versions = [version for by_file in by_image.values() for version in by_file.values()]
        names = samples.spellings(mark.label for _, marks in versions for mark in marks)
        made = [self._sample(list(by_file.values()), names) for by_file in by_image.values()]
        firsts = [next(iter(by_file.values()))[0] for by_file in by_image.values()]
        paths = dict(zip(by_image, (sample.path for sample in made), strict=True))
        used = (each for each in self.kept if identity(each.image) in paths)
        with_id = ((e.entry.image_id, e.image) for e in used if e.entry.image_id is not None)
        sources = dict.fromkeys(each.source for each in self.kept)
        self._note_ignored_classes(made)
        return Dataset(
            made,
            list(dict.fromkeys(source.format.name for source in sources)),
            {each.image: each.split for each in firsts if each.split},
            self.sizes,
            self.unreadable,
            list(dict.fromkeys(self.unlabelled)),
            dict(self.left_out),
            list(dict.fromkeys(self.errors)),
            _unanimous((key, paths[identity(image)]) for key, image in with_id),
            _unanimous(item for source in sources for item in source.categories.items()),
        )

    def _in_force(self) -> Iterator[Labelled]:
        """Yield the kept entries, but not those that are unfinished, or have been corrected."""
        identity, receipts_in = self.images.identity, cache(Receipts)
        corrected = {identity(each.image) for each in self.kept if each.entry.corrected}
        for each in self.kept:
            path = each.source.path
            if each.entry.unfinished:
                self.left_out[_UNFINISHED].append(str(each.image))
            elif identity(each.image) in corrected and not each.entry.corrected:
                self.left_out[_REPLACED].append(str(each.image))
            else:
                if each.source.format.per_image and receipts_in(path.parent).is_unedited(path.name):
                    self.left_out[_UNEDITED].append(str(path))
                yield each

    def _marks(self, each: Labelled) -> list[Mark] | None:
        """Return the entry's valid boxes in pixels, or None if the entry makes no sample."""
        try:
            if not self._makes_sample(each):
                return None
            size = self.sizes.get(each.image)
            marks = samples.marks_in_pixels(each.entry, each.image, size)
        except DetectError as error:
            self.errors.append(str(error))
            return None
        faults = [samples.fault_of(mark, size) for mark in marks]
        self.errors += filter(None, faults)
        return [mark for mark, fault in zip(marks, faults, strict=True) if not fault]

    def _makes_sample(self, each: Labelled) -> bool:
        """Check that the entry can be used, and record its image's size or why that is unknown."""
        entry, image, match = each.entry, each.image, each.match
        if not (entry.name.strip() or each.source.format.per_image) or "\0" in entry.name:
            raise DetectError(f"{entry.where}: the image has no file name.")
        if match.ambiguous:
            raise DetectError(f"{entry.where}: {match.reason}. Rename one, or state the folder.")
        if entry.has_other_shapes and not entry.marks:
            self.left_out["Images whose only shapes give no box (not used)"].append(str(image))
            return False
        if match.image and match.reason:
            self.left_out[OTHER_FOLDER].append(match.reason)
        if not match.image and each.source.format.partial:
            self.left_out["Listed images that are not here"].append(entry.name)
            return False
        try:
            if not match.image:
                name = entry.name[:200] or f"named {each.source.path.stem}"
                missing = f"{entry.where}: the image {name} is missing from {self.searched}"
                raise ItemError(f"{missing} ({match.reason})." if match.reason else f"{missing}.")
            self.sizes[image] = self.sizes.get(image) or image_size(image)
        except ItemError as error:
            self.unreadable[image] = str(error)
            return not (entry.crop or (entry.normalised and not entry.stated_size))
        return True

    def _sample(self, versions: list[_Version], names: dict[str, str]) -> Sample:
        """Make one sample of an image from the versions of its labels, which must agree.

        An image is labelled twice when, for example, a folder holds two exports. The more
        detailed version is taken: YOLO, for one, cannot mark a box as difficult.
        """
        made = []
        for each, marks in versions:
            marks, repeats = samples.without_repeats(marks, names)
            self.left_out["Repeated boxes (each counts once)"] += [mark.where for mark in repeats]
            size = self.sizes.get(each.image)
            made.append(samples.sample_of(each.entry, marks, each.image, size))
            if not samples.agree(made[0], made[-1]):
                self.errors.append(
                    f"{versions[0][0].entry.where} and {each.entry.where} give {each.image.name} "
                    "different boxes. Name only the label files to use."
                )
        return max(made, key=samples.detail)

    def _note_ignored_classes(self, made: list[Sample]) -> None:
        """Report each class whose boxes are all ignored."""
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
    """Return the pairs as a dict, without the ids to which two files give different meanings."""
    meanings = defaultdict(set)
    for key, value in pairs:
        meanings[key].add(value)
    return {key: values.pop() for key, values in meanings.items() if len(values) == 1}


def _nothing_found(reader: Reader) -> str:
    """Return the error message for a path that has no labels."""
    layout = reader.layout
    others = [item for heading, item in reader.left_out if heading == NOT_LABELS]
    if layout.given in layout.files and others:
        known = ", ".join(each.name for each in FORMATS)
        return f"We read {known}.\n{layout.given} is not labels: {others[0].partition(': ')[2]}."
    lines = [f"Not labels: {listing(others, 3)}"] if others else []
    if layout.images:
        images = counted(len(layout.images), "image")
        lines += [f"{layout.given} has {images} and no labels. {_HOW_TO_LABEL}"]
    else:
        lines += [f"Found no labels and no images in {layout.given}."]
    return "\n".join(lines)
