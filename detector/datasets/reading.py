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
from detector.datasets.formats import FORMATS, format_of
from detector.datasets.formats.yolo import is_faulty
from detector.datasets.label_file import Format, LabelFile, NotLabelsError, UnclearError
from detector.datasets.layout import Layout
from detector.datasets.yolo_project import LEVELS_UP, Project, find_project
from detector.media.images import image_size
from detector.results.pairing import Images, Match, Name

UNLISTED = "unlisted"
"""In place of a split: the set lists its training images, and this is none of them."""

NOT_LABELS = "Files that are not labels"

_JSON_LABELS = re.compile(r'"(images|annotations?|shapes|categories|regions|boundingBoxes)"\s*:')
_NOTES = re.compile(r"(read[ _-]?me|licen[cs]e|copying|change(s|log)|citation)\b.*", re.IGNORECASE)
_RESULTS = re.compile(r"(.*[^a-z])?(detect(ions?)?|dets|pred(s|ict|ictions?)?|results?)([^a-z].*)?")
_YOLO = next(each for each in FORMATS if each.name == "YOLO")


@dataclass(eq=False)
class ParsedFile:
    """One label file, read."""

    path: Path
    format: Format
    entries: list[Entry] = field(default_factory=list)
    error: str | None = None
    categories: dict[Id, str] = field(default_factory=dict)
    left_out: list[tuple[str, str]] = field(default_factory=list)
    project: Project | None = None

    @property
    def stems(self) -> list[str]:
        """Of the images that it is about."""
        if self.format.per_image:
            return [self.path.stem]
        return [PureWindowsPath(entry.name).stem for entry in self.entries]

    @property
    def origin(self) -> Path:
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
    """Of one layout. `faults` are files that should have been labels, and could not be parsed."""

    def __init__(self, layout: Layout, images: Images, purpose: str | None) -> None:
        self.layout, self.sources = layout, list[ParsedFile]()
        self.left_out, self.faults, self.unread = list(layout.left_out), list[str](), list[Path]()
        self._images, self._unclear = images, list[str]()
        self._project_of: Callable[[Path], Project] = cache(self._find_project)
        skipped = self._for_training() if purpose == TEST else set()
        strangers = []
        for path in layout.files:
            if (
                _NOTES.fullmatch(path.name)
                and path != layout.given
                and not images.has_stem(path.stem)
            ):
                continue
            if path in skipped and not images.has_stem(path.stem):
                self.unread.append(path)
            elif (file := self._open(path)) and not self._take(file):
                strangers.append(path)
        self._adopt(strangers)
        self._pass_over_detections()
        if self.sources:
            self.left_out += [(NOT_LABELS, why) for why in self._unclear]
        else:
            self.faults += self._unclear
        order = {path: n for n, path in enumerate(layout.files)}
        self.sources.sort(key=lambda source: order[source.path])

    def _for_training(self) -> set[Path]:
        """Lists, which can be huge, beside one of the same kind for testing."""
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
        """False if no format knows it."""
        try:
            if not (kind := kind or format_of(file)):
                return False
            entries = kind.read(file)
            project = self._project_of(file.path.parent) if kind is _YOLO else None
            self.sources.append(
                ParsedFile(file.path, kind, entries, None, file.categories, file.left_out, project)
            )
        except NotLabelsError as reason:
            self.left_out.append((NOT_LABELS, f"{file.path}: {reason}"))
        except UnclearError as error:
            self._unclear.append(str(error))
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

    def _adopt(self, strangers: list[Path]) -> None:
        """An image's own file that is empty or garbled has the format of those beside it. With
        none beside it, an empty text file is YOLO's way to say that there is no object, and one of
        numbers is faulty YOLO. But not in a folder about images that have labels elsewhere, such
        as KITTI's calibrations."""
        usual = {
            (s.path.parent, s.path.suffix): s.format for s in self.sources if s.format.per_image
        }
        labelled = {stem for source in self.sources for stem in source.stems}
        files = list(filter(None, map(self._open, strangers)))
        apart = {file.path.parent for file in files if file.rows and file.path.stem in labelled}
        for file in files:
            kind, empty = usual.get((file.path.parent, file.path.suffix)), not file.rows
            maybe = file.has_image and file.path.suffix.lower() == ".txt"
            if not kind and maybe and file.path.parent not in apart and (empty or is_faulty(file)):
                kind = _YOLO
            if kind and (file.has_image or empty):
                self._take(file, kind)
            elif file.path.name.lower() != "labels.txt":
                self.left_out.append((NOT_LABELS, f"{file.path}: {_what_else(file)}"))

    def _pass_over_detections(self) -> None:
        """A folder or list of scored boxes, for images that have labels too, is a model's output.
        So is one that is named as such."""
        groups = defaultdict(list)
        for source in self.sources:
            groups[source.origin, source.format].append(source)
        found = {key for key, sources in groups.items() if self._are_detections(key[0], sources)}
        others = [source for key in groups.keys() - found for source in groups[key]]
        # Where two images have one name, the scored boxes may be drafts for the other.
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
        """Every entry, and every image that its folder labels, with its split."""
        layout, rivals = self.layout, defaultdict(list)
        for source in self.sources:
            for entry in source.entries:
                rivals[source.format if source.format.per_image else source].append((entry, source))
        order = {source: n for n, source in enumerate(self.sources)}
        found = [each for group in rivals.values() for each in _paired(group, images)]
        found.sort(key=lambda each: order[each.source])
        spoken_for = {images.identity(each.image) for each in found}
        loose = (image for image in layout.images if images.identity(image) not in spoken_for)
        for image, name, entry in folders.labelled_by_folder(
            loose, layout.root, crops=not self.sources
        ):
            source = ParsedFile(image, Format(name, (), bool, lambda _: [], per_image=True))
            found.append(Labelled(entry, source, image, Match(image)))
        self._assign_splits(found)
        return found

    def split_of(self, path: Path) -> str | None:
        """By the names of its folders."""
        return self._tree.split_of(self.layout.parts(path))

    def _assign_splits(self, found: list[Labelled]) -> None:
        """What a file states outranks the label file's name, and that the image's folder."""
        lists = [s.path for s in self.sources if not s.format.per_image] + self.unread
        self._tree = self.layout.tree([path for path in lists if path != self.layout.given])
        by_name, listed = cache(self.split_of), self._listed(found)
        # A list that the user names is what they want, whatever its name.
        whole = self.layout.given in self.layout.lists
        closed = whole or TRAIN in listed.values()
        rules = cache(self._rules)
        for each in found:
            project, split = each.source.project, each.entry.split
            if project and rules(project):
                split = project.split_of(each.image)
                unlisted = project.lists_training and each.match.image is not None
            else:
                split = listed.get(each.image, split)
                unlisted = closed and (whole or each.source.path != each.image)  # not by its folder
            if not split and unlisted:
                each.split = UNLISTED
            elif not whole:
                each.split = split or by_name(each.source.origin) or by_name(each.image.parent)

    def _rules(self, project: Project) -> bool:
        """A file above the folder that the user named gives names, but takes no images away."""
        root = Path(os.path.realpath(self.layout.root))
        inside = project.file is not None and project.file.is_relative_to(root)
        return bool(project.splits) and (inside or project is self.layout.project)

    def _listed(self, found: list[Labelled]) -> dict[Path, str]:
        if not self.layout.lists:
            return {}
        labelled = Images((each.image for each in found), {p.parent for p in self.layout.lists})
        by_list = {}
        for path in self.layout.lists:
            names = [Name(line, path.parent, path.parent) for _, line in lines(path)]
            matches = labelled.pair(names)
            by_list[path] = {match.image for match in matches if match.image}
            if lost := sum(not match.image for match in matches):
                self.left_out.append(
                    ("Listed images with no labels", f"{path}: {counted(lost, 'name')}")
                )
        training = [each for path, each in by_list.items() if split_named(path.stem) == TRAIN]
        listed: dict[Path, str] = {}
        for path, members in by_list.items():
            split = TRAIN if members in training else split_named(path.stem)
            listed |= {
                image: most_held_out([listed.get(image), split]) or TRAIN for image in members
            }
        return listed


def _what_else(file: LabelFile) -> str:
    if file.path.suffix.lower() == ".json" and any(
        "score" in item and "bbox" in item for item in file.items[:1]
    ):
        return "a list of results. Give it to --detections"
    if file.path.suffix.lower() in (".csv", ".tsv"):
        return "no header row such as `image,x1,y1,x2,y2,label`"
    return "no format that we know"


def _paired(group: list[tuple[Entry, ParsedFile]], images: Images) -> Iterator[Labelled]:
    """A file about one image goes with the image of its own name, before the one that it states."""
    own = group[0][1].format.per_image
    stated = [Name(entry.name, source.origin, source.path.parent) for entry, source in group]
    names = (
        [Name(s.path.stem, s.origin, s.path.parent, stem=True) for _, s in group] if own else stated
    )
    matches = images.pair(names, others=True)
    if own:
        taken = {match.image for match in matches}
        # The stated name settles a doubt between namesakes, or stands in for a renamed file.
        doubtful = [
            n
            for n, name in enumerate(stated)
            if name.text and not (matches[n].image and _agrees(matches[n], name))
        ]
        for n, match in zip(
            doubtful, images.pair([stated[n] for n in doubtful], others=True), strict=True
        ):
            namesake = (
                match.image
                and match.image.stem == group[n][1].path.stem
                and match.image == stated[n].path
            )
            if match.image and match.image not in taken and (namesake or not matches[n].image):
                matches[n] = match
        matches = [
            m if m.doubt else images.checked(m, x) for m, x in zip(matches, stated, strict=True)
        ]
    for (entry, source), name, match in zip(group, stated, matches, strict=True):
        yield Labelled(entry, source, match.image or _expected(name, source), match)


def _expected(name: Name, source: ParsedFile) -> Path:
    """A path for a missing image that no other file's image shares. It can still be scored."""
    path = name.path
    if source.format.per_image and path.stem != source.path.stem:
        return source.path.with_suffix(".jpg")
    return name.base / path.relative_to(path.anchor) if name.text.startswith(("/", "\\")) else path


def _agrees(match: Match, name: Name) -> bool:
    return match.image is not None and match.image.name == name.text
