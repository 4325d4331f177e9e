"""Reading a layout's files, and finding the image and the split of each entry."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PureWindowsPath

from detector.core.errors import DetectError, ItemError, counted
from detector.core.parsing import Id, lines
from detector.core.splits import TEST, TRAIN, most_held_out, split_named, splits_among
from detector.datasets import folders
from detector.datasets.entry import Entry
from detector.datasets.formats import FORMATS, format_of, labelme
from detector.datasets.formats.yolo import looks_numeric
from detector.datasets.label_file import AmbiguousTableError, Format, LabelFile, NotLabelsError
from detector.datasets.layout import Layout
from detector.datasets.yolo_project import LEVELS_UP, Project, find_project
from detector.media.image_files import IMAGE_SUFFIXES
from detector.media.images import image_size
from detector.results.pairing import Images, Match, Name

UNLISTED = "unlisted"
"""The pseudo-split of an image that is in no list, when the data set lists its training images."""

NOT_LABELS = "Files that are not labels"

_JSON_LABELS = re.compile(r'"(images|annotations?|shapes|categories|regions|boundingBoxes)"\s*:')
_NOTES = re.compile(r"(read[ _-]?me|licen[cs]e|copying|change(s|log)|citation)\b.*", re.IGNORECASE)
_RESULTS = re.compile(r"(.*[^a-z])?(detect(ions?)?|dets|pred(s|ict|ictions?)?|results?)([^a-z].*)?")
_YOLO = next(each for each in FORMATS if each.name == "YOLO")


@dataclass(eq=False)
class ParsedFile:
    """The contents of one label file, or the error that prevented reading it."""

    path: Path
    format: Format
    entries: list[Entry] = field(default_factory=list)
    categories: dict[Id, str] = field(default_factory=dict)
    left_out: list[tuple[str, str]] = field(default_factory=list)
    project: Project | None = None
    error: str | None = None

    @property
    def stems(self) -> list[str]:
        """Return the names, without suffixes, of the images that the file labels."""
        if self.format.per_image:
            return [self.path.stem]
        return [PureWindowsPath(entry.name).stem for entry in self.entries]

    @property
    def origin(self) -> Path:
        """Return the path that groups its entries: its own, or a per-image file's folder."""
        return self.path.parent if self.format.per_image else self.path.with_suffix("")


@dataclass(slots=True)
class Labelled:
    """An entry with its image, which may be missing."""

    entry: Entry
    source: ParsedFile
    image: Path
    match: Match
    split: str | None = None


class Reader:
    """The parsed label files of one layout.

    `faults` has a message for each file that should hold labels but could not be parsed. `unread`
    lists the files of training labels that were skipped for a test.
    """

    def __init__(self, layout: Layout, images: Images, purpose: str | None) -> None:
        self.layout, self.sources = layout, list[ParsedFile]()
        self.left_out, self.faults, self.unread = list(layout.left_out), list[str](), list[Path]()
        self._images, self._ambiguous = images, list[str]()
        self._project_of: Callable[[Path], Project] = cache(self._find_project)
        skipped = self._training_lists() if purpose == TEST else set()
        unrecognised = []
        for path in layout.files:
            is_note = _NOTES.fullmatch(path.name) and path != layout.given
            if is_note and not images.has_stem(path.stem):
                continue
            if path in skipped and not images.has_stem(path.stem):
                self.unread.append(path)
            elif (file := self._open(path)) and not self._take(file):
                unrecognised.append(path)
        self._infer_formats(unrecognised)
        self._drop_detections()
        if self.sources:
            self.left_out += [(NOT_LABELS, why) for why in self._ambiguous]
        else:
            self.faults += self._ambiguous
        order = {path: n for n, path in enumerate(layout.files)}
        self.sources.sort(key=lambda source: order[source.path])

    def _training_lists(self) -> set[Path]:
        """Return the training lists that have a held-out counterpart. They can be huge."""
        beside: dict[object, dict[str, Path]] = defaultdict(dict)
        for path in self.layout.files:
            if not self._images.has_stem(path.stem):
                beside[path.parent, path.suffix][path.stem] = path
        return {
            files[stem]
            for files in beside.values()
            if len(set((splits := splits_among(files)).values())) > 1
            for stem, split in splits.items()
            if split == TRAIN
        }

    def _find_project(self, folder: Path) -> Project:
        below = len(self.layout.parts(folder))
        return self.layout.project or find_project(folder, max(LEVELS_UP, below + 1))

    def _open(self, path: Path) -> LabelFile | None:
        if not os.path.isfile(path):
            self.faults.append(f"{path} is a broken link, or is no plain file.")
            return None
        project = partial(self._project_of, path.parent)
        named, has_image = path == self.layout.given, self._images.has_stem(path.stem)
        return LabelFile(path, named, has_image, project, partial(self._size_of, path))

    def _size_of(self, path: Path, name: str) -> tuple[int, int] | None:
        (match,) = self._images.pair([Name(name, path.with_suffix(""), path.parent)], others=True)
        with suppress(ItemError):
            return image_size(match.image) if match.image else None
        return None

    def _take(self, file: LabelFile, kind: Format | None = None) -> bool:
        """Parse the file, and record the result or the error. Return False if no format fits."""
        try:
            if not (kind := kind or format_of(file)):
                return False
            entries = kind.read(file)
            project = self._project_of(file.path.parent) if kind is _YOLO else None
            parsed = ParsedFile(file.path, kind, entries, file.categories, file.left_out, project)
            self.sources.append(parsed)
        except NotLabelsError as reason:
            self.left_out.append((NOT_LABELS, f"{file.path}: {reason}"))
        except AmbiguousTableError as error:
            self._ambiguous.append(str(error))
        except OSError as error:
            self.faults.append(f"{file.path} is unreadable: {error.strerror}.")
        except DetectError as error:
            if kind:
                self.sources.append(ParsedFile(file.path, kind, error=str(error)))
            elif file.named or file.has_image or _JSON_LABELS.search(file.head):
                self.faults.append(str(error))
            else:
                self.left_out.append((NOT_LABELS, str(error)))
        return True

    def _infer_formats(self, unrecognised: list[Path]) -> None:
        """Give an empty or garbled per-image file the format of the files beside it.

        With none beside it, an empty text file is YOLO for "no objects", and a file of numbers is
        malformed YOLO. That does not hold in a folder about images that have labels elsewhere, such
        as KITTI's calibrations.
        """
        per_image = (source for source in self.sources if source.format.per_image)
        usual = {(source.path.parent, source.path.suffix): source.format for source in per_image}
        labelled = {stem for source in self.sources for stem in source.stems}
        files = list(filter(None, map(self._open, unrecognised)))
        apart = {file.path.parent for file in files if file.rows and file.path.stem in labelled}
        for file in files:
            kind, empty = usual.get((file.path.parent, file.path.suffix)), not file.rows
            is_own_text = file.has_image and file.path.suffix.lower() == ".txt"
            may_be_yolo = not kind and is_own_text and file.path.parent not in apart
            if may_be_yolo and (empty or looks_numeric(file)):
                kind = _YOLO
            if kind and (file.has_image or empty) and not _is_set_aside(file):
                self._take(file, kind)
            elif file.path.name.lower() != "labels.txt":
                self.left_out.append((NOT_LABELS, f"{file.path}: {_why_not_labels(file)}"))

    def _drop_detections(self) -> None:
        """Leave out a model's output for images that also have labels.

        A folder or list counts as output if all its boxes have scores, or if its name says so.
        """
        groups = defaultdict(list)
        for source in self.sources:
            groups[source.origin, source.format].append(source)
        found = {key for key, sources in groups.items() if self._are_detections(key[0], sources)}
        others = [source for key in groups.keys() - found for source in groups[key]]
        # If two images share a name, the scored boxes may be draft labels for the other one.
        labelled = {x for source in others for x in source.stems if self._images.named(x) < 2}
        for origin, kind in sorted(found, key=str):
            if any(not labelled.isdisjoint(source.stems) for source in groups[origin, kind]):
                self.sources = [s for s in self.sources if (s.origin, s.format) != (origin, kind)]
                self.left_out.append(("Detections beside the labels (not used)", str(origin)))

    def _are_detections(self, origin: Path, sources: list[ParsedFile]) -> bool:
        scores = {m.score is not None for s in sources for e in s.entries for m in e.marks}
        named = any(_RESULTS.fullmatch(part.lower()) for part in self.layout.parts(origin))
        return (scores == {True} or named) and not sources[0].format.partial

    def labelled(self, images: Images) -> list[Labelled]:
        """Return every entry, and every image that its folder labels, each with its split."""
        layout, groups = self.layout, defaultdict(list)
        for source in self.sources:
            for entry in source.entries:
                groups[source.format if source.format.per_image else source].append((entry, source))
        order = {source: n for n, source in enumerate(self.sources)}
        found = [each for group in groups.values() for each in _paired(group, images)]
        found.sort(key=lambda each: order[each.source])
        paired = {images.identity(each.image) for each in found}
        loose = (image for image in layout.images if images.identity(image) not in paired)
        crops = not self.sources
        for image, name, entry in folders.labelled_by_folder(loose, layout.root, crops):
            source = ParsedFile(image, Format(name, (), bool, lambda _: [], per_image=True))
            found.append(Labelled(entry, source, image, Match(image)))
        self._assign_splits(found)
        return found

    def split_of(self, path: Path) -> str | None:
        """Return the split that the names in `path` indicate. Call `labelled` first."""
        return self._tree.split_of(self.layout.parts(path))

    def _assign_splits(self, found: list[Labelled]) -> None:
        """Assign each entry its split.

        A stated split wins, then the name of the label file, and then the folder of the image.
        """
        lists = [s.path for s in self.sources if not s.format.per_image] + self.unread
        self._tree = self.layout.tree([path for path in lists if path != self.layout.given])
        by_name, listed = cache(self.split_of), self._listed(found)
        # A list that the user names is used whole, whichever split its name suggests.
        whole = self.layout.given in self.layout.lists
        closed = whole or TRAIN in listed.values()
        sets_splits = cache(self._sets_splits)
        for each in found:
            project, split = each.source.project, each.entry.split
            if project and sets_splits(project):
                split = project.split_of(each.image)
                unlisted = project.lists_training and each.match.image is not None
            else:
                split = listed.get(each.image, split)
                labelled_by_file = each.source.path != each.image
                unlisted = closed and (whole or labelled_by_file)
            if not split and unlisted:
                each.split = UNLISTED
            elif not whole:
                each.split = split or by_name(each.source.origin) or by_name(each.image.parent)

    def _sets_splits(self, project: Project) -> bool:
        """Check whether the project's splits apply.

        A project file above the folder that the user named gives class names, but excludes no
        images.
        """
        root = Path(os.path.realpath(self.layout.root))
        inside = project.file is not None and project.file.is_relative_to(root)
        return bool(project.splits) and (inside or project is self.layout.project)

    def _listed(self, found: list[Labelled]) -> dict[Path, str]:
        """Return the split of each image that a split's list names."""
        if not self.layout.lists:
            return {}
        labelled = Images((each.image for each in found), {p.parent for p in self.layout.lists})
        by_list = {}
        for path in self.layout.lists:
            names = [Name(line, path.parent, path.parent) for _, line in lines(path)]
            matches = labelled.pair(names)
            by_list[path] = {match.image for match in matches if match.image}
            if lost := sum(not match.image for match in matches):
                item = f"{path}: {counted(lost, 'name')}"
                self.left_out.append(("Listed images with no labels", item))
        training = [each for path, each in by_list.items() if split_named(path.stem) == TRAIN]
        listed: dict[Path, str] = {}
        for path, members in by_list.items():
            split = TRAIN if members in training else split_named(path.stem)
            for image in members:
                listed[image] = most_held_out([listed.get(image), split]) or TRAIN
        return listed


def _is_set_aside(file: LabelFile) -> bool:
    """Tell whether `detect label` found this name taken, and so put the labels under another."""
    return file.path.suffix == ".json" and any(
        labelme.is_corrected(file.path.with_name(f"{file.path.stem}{suffix}.json"))
        for lower in IMAGE_SUFFIXES
        for suffix in (lower, lower.upper())
    )


def _why_not_labels(file: LabelFile) -> str:
    suffix = file.path.suffix.lower()
    if suffix == ".json" and any("score" in item and "bbox" in item for item in file.items[:1]):
        return "a list of results. Give it to --detections"
    if suffix in (".csv", ".tsv"):
        return "no header row such as `image,x1,y1,x2,y2,label`"
    return "no format that we know"


def _paired(group: list[tuple[Entry, ParsedFile]], images: Images) -> Iterator[Labelled]:
    """Pair each entry with its image. The entries of one group compete for the same images."""
    stated = [Name(entry.name, source.origin, source.path.parent) for entry, source in group]
    if group[0][1].format.per_image:
        matches = _match_by_stem([source for _, source in group], stated, images)
    else:
        matches = images.pair(stated, others=True)
    for (entry, source), name, match in zip(group, stated, matches, strict=True):
        yield Labelled(entry, source, match.image or _expected(name, source), match)


def _match_by_stem(sources: list[ParsedFile], stated: list[Name], images: Images) -> list[Match]:
    """Match per-image files to images by their own names, and only then by the `stated` ones."""
    stems = [Name(s.path.stem, s.origin, s.path.parent, stem=True) for s in sources]
    matches = images.pair(stems, others=True)
    taken = {match.image for match in matches}
    # The stated name decides between same-named images, or finds the image of a renamed file.
    differing = [n for n, name in enumerate(stated) if name.text and not _agrees(matches[n], name)]
    retried = images.pair([stated[n] for n in differing], others=True)
    for n, match in zip(differing, retried, strict=True):
        if match.image and match.image not in taken:
            same_named = match.image.stem == sources[n].path.stem and match.image == stated[n].path
            if same_named or not matches[n].image:
                matches[n] = match
    return [m if m.reason else images.checked(m, x) for m, x in zip(matches, stated, strict=True)]


def _expected(name: Name, source: ParsedFile) -> Path:
    """Return a path for a missing image, unique to its label file, so it can still be scored."""
    path = name.path
    if source.format.per_image and path.stem != source.path.stem:
        return source.path.with_suffix(".jpg")
    return name.base / path.relative_to(path.anchor) if name.text.startswith(("/", "\\")) else path


def _agrees(match: Match, name: Name) -> bool:
    return match.image is not None and match.image.name == name.text
