"""What label files a path holds, in which formats, and for which split."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.parsing import lines
from detector.datasets import folders, table, yolo
from detector.datasets.finder import ImageFinder
from detector.media.folders import is_image, walk

PER_IMAGE = ("PASCAL text", "VOC XML", "YOLO", "crops", "negatives")
_SPLITS = {"train": "train", "training": "train", "trainval": "train", "test": "test"}
_SPLITS |= {"testing": "test", "val": "val", "valid": "val", "validation": "val"}
_LABEL_FOLDER = re.compile(r"annot|label|folds|split|xml", re.IGNORECASE)
_HEAD_BYTES = 16384


@dataclass(frozen=True, slots=True)
class Source:
    format: str
    path: Path
    split: str | None


@dataclass
class Layout:
    """One path that the user gave."""

    given: Path
    root: Path
    """That, or its folder."""
    finder: ImageFinder
    sources: list[Source] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    """Files that could have been labels, and were not recognised."""


def split_named(text: str) -> str | None:
    """The split that a name such as `instances_val2017` mentions."""
    return next((_SPLITS[w] for w in re.findall("[a-z]+", text.lower()) if w in _SPLITS), None)


def split_of(path: Path, root: Path) -> str | None:
    """The split that the path below `root` mentions."""
    return split_named(str(path.relative_to(root))) if path.is_relative_to(root) else None


def discover(path: Path, finders: dict[Path, ImageFinder]) -> Layout:
    """`finders` is shared between calls, so that a folder is listed once."""
    if not path.exists():
        raise DetectError(f"{path} does not exist.")
    if path.suffix.lower() in yolo.YAML_SUFFIXES:
        yolo.read_project(path)
        path = path.parent
    folder = path if path.is_dir() else path.parent
    if path.is_dir() and (labels := _yolo_labels(path)):
        return discover(labels, finders)
    search = _image_root(folder)
    layout = Layout(path, folder, finders.setdefault(search, ImageFinder(search)))
    files = _files(path) if path.is_dir() else [path]
    listed = _voc_splits(files)
    for file in files:
        if kind := _format(file, layout.finder, named=file == path):
            split = split_of(file.parent if kind in PER_IMAGE else file, folder)
            layout.sources.append(Source(kind, file, listed.get(file.stem, split)))
        elif file.suffix.lower() in (".xml", ".json", ".csv", ".tsv", ".txt"):
            layout.passed_over.append(file)
    pascal = {source.path.parent for source in layout.sources if source.format == "PASCAL text"}
    layout.sources = [  # an empty file among those is a failed export, and no YOLO negative
        replace(s, format="PASCAL text") if s.format == "YOLO" and s.path.parent in pascal else s
        for s in layout.sources
    ]
    annotated = bool(layout.sources)
    for image in filter(is_image, files):
        if folders.is_negative(image, folder):
            layout.sources.append(Source("negatives", image, split_of(image.parent, folder)))
        elif not annotated and folders.crop_label(image, folder):
            layout.sources.append(Source("crops", image, split_of(image.parent, folder)))
    return layout


def _yolo_labels(folder: Path) -> Path | None:
    """`labels/train` for `images/train`, and `train/labels` for `train/images`."""
    twins = {folder.name: folder.parent / "labels"}
    twins.setdefault(folder.parent.name, folder.parent.parent / "labels" / folder.name)
    twin = twins.get("images")
    return twin if twin and twin.is_dir() and any(twin.rglob("*.txt")) else None


def _image_root(folder: Path) -> Path:
    """A folder of labels has its images beside it, not in it."""
    whole = folder.resolve()
    named = _LABEL_FOLDER.search(whole.name)
    if (named or whole.parent.name.lower() == "labels") and not any(map(is_image, walk(folder))):
        return whole.parent if named else whole.parent.parent
    return folder


def _files(folder: Path) -> list[Path]:
    """INRIA's root also holds crops of the same photos, which would count them twice."""
    splits = [
        child
        for child in sorted(folder.iterdir())
        if child.name.lower() in ("train", "test") and child.is_dir()
        if {"pos", "annotations"} <= {part.name.lower() for part in child.iterdir()}
    ]
    return [file for top in splits or [folder] for file in walk(top)]


def _voc_splits(files: list[Path]) -> dict[str, str]:
    lists = {f.stem.lower(): f for f in files if f.parent.match("ImageSets/Main")}
    return {
        line: _SPLITS[name]
        for name in ("trainval", "val", "train", "test")
        if name in lists
        for _, line in lines(lists[name])
    }


def _format(file: Path, finder: ImageFinder, named: bool) -> str | None:
    """By suffix and first bytes. A file that the user `named` gets its likeliest reader."""
    suffix = file.suffix.lower()
    if suffix not in (".xml", ".json", ".csv", ".tsv", ".txt"):
        return None
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    if suffix == ".xml":
        top = re.search(r"<(?:\w+:)?(annotation|dataset)[\s>/]", head, re.IGNORECASE)
        if top and top[1].lower() == "dataset":
            return "imglab XML"
        return "VOC XML" if top or (not head.strip() and finder.twins(file)) else None
    if suffix == ".json":
        # A long list of categories can fill the head. A short one alone is a tool's note.
        keys = "images|annotations" + "|categories" * (file.stat().st_size > _HEAD_BYTES)
        ours = re.search(rf'"({keys})"\s*:', head)
        return "COCO JSON" if ours or named else None
    if suffix == ".txt" and (kind := _text_format(file, head, finder)):
        return kind
    return "CSV" if table.find_header(head) or (named and suffix != ".txt") else None


def _text_format(file: Path, head: str, finder: ImageFinder) -> str | None:
    if re.search(r"PASCAL\s+Annotation|Image\s+filename|Bounding\s+box\s+for", head):
        return "PASCAL text"
    rows = [line.split() for line in head.splitlines() if line.strip()][:3]
    if (
        len(rows) > 1
        and len(rows[1]) == 1
        and rows[1][0].isdecimal()
        and not rows[0][0].isdecimal()
    ):
        columns = len(rows[2]) if len(rows) > 2 else 0
        if columns in (4, 10) or (columns not in (5, 6) and is_image(Path(rows[0][-1]))):
            return "WIDER FACE"
        return "FDDB"
    if file.name.lower() not in yolo.NAME_LISTS and finder.twins(file):
        return "YOLO"
    return None
