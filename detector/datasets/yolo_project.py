"""A YOLO project's class names and splits, from `data.yaml` or from a list of names."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import at, lines, number, read_text
from detector.core.splits import ORDER, TEST, TRAIN, VAL

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = 1 << 20
MAX_CLASSES = 100_000
LEVELS_UP = 3  # from labels/train/ or train/labels/ to the set's root
_KEYS = {"train": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
_NAMES_KEY = re.compile(rb"(^|[\r\n{,\xbf\xfe])\s*['\"]?(names|nc)['\"]?\s*:")


@dataclass(frozen=True, eq=False)
class Project:
    """The class names and splits that go with a set of YOLO label files."""

    names: dict[int, str] = field(default_factory=dict)
    file: Path | None = None
    root: Path | None = None
    splits: dict[Path, str] = field(default_factory=dict)
    """The split of each resolved image or folder."""
    absent: tuple[str, ...] = ()
    """The splits that the file names but that do not exist, each as "key: path"."""
    keypoints: bool = False

    def split_of(self, image: Path) -> str | None:
        """Return the split of the image itself, or else of its nearest listed folder."""
        path = _resolved(image)
        return next((self.splits[p] for p in (path, *path.parents) if p in self.splits), None)

    @cached_property
    def lists_training(self) -> bool:
        return TRAIN in self.splits.values()

    @cached_property
    def image_folders(self) -> list[Path]:
        return sorted({path if os.path.isdir(path) else path.parent for path in self.splits})

    def covers(self, labels: Path) -> bool:
        """Check whether this folder holds labels for any of the project's images."""
        folders = (labels_folder(each) or each for each in self.image_folders)
        return any(labels.is_relative_to(folder) for folder in folders)


def _resolved(path: Path) -> Path:
    """Resolve only the folder, because a link to an image belongs to the split that holds it."""
    return Path(os.path.realpath(path.parent), path.name)


def labels_folder(images: Path) -> Path | None:
    """Return `labels/train` for `images/train`, or `train/labels` for `train/images`, or None."""
    parts = images.parts
    for n in reversed(range(len(parts))):
        if parts[n].lower() == "images":
            names = "labels", "Labels", "LABELS"
            options = (Path(*parts[:n], name, *parts[n + 1 :]) for name in names)
            return next(filter(os.path.isdir, options), None)
    return None


def find_project(folder: Path, levels: int = LEVELS_UP) -> Project:
    """Read the nearest file of class names at or above `folder` that is not for another set."""
    folder = Path(os.path.realpath(folder))
    for parent in filter(os.path.isdir, (folder, *folder.parents)[:levels]):
        if project := _project_in(parent, folder):
            return project
    return Project()


def _project_in(parent: Path, folder: Path) -> Project | None:
    """Read the YAML file or list of names in `parent` that describes `folder`, if there is one."""
    with os.scandir(parent) as entries:
        files = {e.name.lower(): Path(e.path) for e in entries if not e.name.startswith(".")}
    yamls = [files[name] for name in sorted(files) if name.endswith(YAML_SUFFIXES)]
    found = [read_project(path) for path in yamls if _may_list_names(path)]
    covering = [each for each in found if each.covers(folder)]
    found = covering or [each for each in found if each.root and folder.is_relative_to(each.root)]
    found = [each for each in found if each.file and each.file.stem.lower() == "data"] or found
    if any((each.names, each.splits) != (found[0].names, found[0].splits) for each in found):
        raise DetectError(
            f"{found[0].file} and {found[-1].file} both describe {folder}. Name the one to use."
        )
    if found:
        return found[0]
    for path in (files[name] for name in NAME_LISTS if name in files):
        if names := _listed_names(path):
            return Project(names, path)
    lists = {path: _listed_names(path) for name, path in files.items() if name.endswith(".names")}
    if len({tuple(names.values()) for names in lists.values()}) > 1:
        first, *_, last = sorted(lists)
        raise DetectError(f"{first} and {last} both list classes. Call the right one classes.txt.")
    return next((Project(names, path) for path, names in lists.items() if names), None)


def _listed_names(path: Path) -> dict[int, str]:
    """Read one class name per line. Return no names for a `labels.txt` that holds boxes."""
    listed = [line for _, line in lines(path)]
    if path.name == "labels.txt" and any(len(re.split(r"[\s,;]+", line)) > 4 for line in listed):
        return {}
    return dict(enumerate(map(as_label, listed)))


def read_names(path: Path) -> dict[int, str]:
    """Read only the class names, from a YAML file or from a list with one name per line."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return _listed_names(path)
    document = _load_yaml(path)
    return _names(document, path) if isinstance(document, dict) and "names" in document else {}


def _may_list_names(path: Path) -> bool:
    """Check, without parsing it, whether a YAML file may describe a data set."""
    if not os.path.isfile(path) or path.stat().st_size > MAX_YAML_BYTES:
        return False
    content = path.read_bytes()
    is_network = b"backbone" in content  # a network's own YAML has `nc` too
    has_names = _NAMES_KEY.search(content.replace(b"\0", b"")) is not None
    return path.stem.lower() == "data" or (has_names and not is_network)


def read_project(path: Path) -> Project:
    """Read the class names and splits from a YAML file such as `data.yaml`."""
    document = _load_yaml(path)
    names = _names(document if isinstance(document, dict) else {}, path)
    stated = document["path"].replace("\\", "/") if isinstance(document.get("path"), str) else ""
    here = Path(os.path.realpath(path.parent))
    roots = [here / stated, Path(stated), here / "datasets" / stated, here / Path(stated).name]
    bases = [Path(os.path.realpath(root)) for root in roots if stated and os.path.isdir(root)]
    listed, absent = {split: set[Path]() for split in ORDER}, []
    for key, split in _KEYS.items():
        items = document.get(key) or []
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, str) and item not in ("null", "~"):
                found = _split_paths(item, [*bases, here])
                listed[split] |= found
                absent += [] if found else [f"{key}: {item}"]
    # A split that only repeats the training images, as `val` often does, holds nothing out.
    splits = {p: s for s in ORDER for p in listed[s] if s == TRAIN or listed[s] != listed[TRAIN]}
    return Project(names, path, [*bases, here][0], splits, tuple(absent), "kpt_shape" in document)


def _names(document: dict[str, Any], path: Path) -> dict[int, str]:
    names = document.get("names")
    if not names and "nc" in document:
        count = min(int(number(document["nc"], f"{path}, nc")), MAX_CLASSES)
        names = [str(n) for n in range(count)]
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise DetectError(f"{path}: expected the classes, as in `names: [cat, dog]`.")
    return {int(number(key, str(path))): as_label(name) for key, name in names.items()}


def _load_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise DetectError(f"{path} is over the limit of 1 MB for a YAML file.")
    try:
        return yaml.load(read_text(path), yaml.BaseLoader)  # keeps a class "no" from being False
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DetectError(f"{at(path, line)}: not YAML ({error.problem}).") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise DetectError(f"{path}: not YAML, or nested too deeply.") from error


def _split_paths(item: str, bases: list[Path]) -> set[Path]:
    """Return the folder that a split names, or the images in the list that it names.

    Several variants of the path are tried, because Roboflow writes a stray `../`, and an absolute
    path is often from another machine.
    """
    parts = [part for part in item.replace("\\", "/").split("/") if part and "\0" not in part]
    whole = item.replace("\\", "/").replace("\0", "")
    is_absolute = whole.startswith("/") or ":" in whole
    endings = ["/".join(parts[n:]) for n in range(1, len(parts))] if is_absolute else []
    names = whole.removeprefix("../"), whole, *endings
    options = [base / name for name in names for base in bases]
    found = next((Path(os.path.realpath(each)) for each in options if os.path.exists(each)), None)
    if found is None or found.is_dir():
        return {found} if found else set()
    folders = [found.parent, *bases]
    return {_find_listed_image(line.replace("\\", "/"), folders) for _, line in lines(found)}


def _find_listed_image(line: str, folders: list[Path]) -> Path:
    """Return the file that matches the longest ending of a listed path, in any of the folders."""
    parts = line.split("/")
    names = [line, *("/".join(parts[n:]) for n in range(1, len(parts)))]
    options = (folder / name for name in names for folder in folders)
    return _resolved(next(filter(os.path.isfile, options), folders[0] / line))


def class_ids_for(folder: Path, labels: list[str]) -> tuple[dict[str, int], str | None]:
    """Choose the class numbers for new label files in `folder`.

    Return the numbers, and the new text of its `classes.txt` if that must change. Existing label
    files keep their meaning.
    """
    labelled = folder.is_dir() and any(p.name not in NAME_LISTS for p in folder.rglob("*.txt"))
    in_set = labelled or "labels" in (part.lower() for part in folder.absolute().parts[-2:])
    project = find_project(folder, LEVELS_UP if in_set else 1)
    if labelled and not project.names:
        raise DetectError(
            f"{folder} has label files and no list of classes, so their numbers are unknown. "
            "Add a classes.txt, or export to a new folder."
        )
    known = {name.casefold(): n for n, name in project.names.items() if len(name) > 1}
    known |= {name: n for n, name in project.names.items()}
    folded = {label: known.get(label.casefold(), -1) if len(label) > 1 else -1 for label in labels}
    numbers = {label: known.get(label, fallback) for label, fallback in folded.items()}
    if not (unknown := [label for label in labels if numbers[label] < 0]):
        return numbers, None
    if project.file not in (None, Path(os.path.realpath(folder), "classes.txt")):
        raise DetectError(
            f"{project.file} has no class '{unknown[0]}'. Add it there, or export to a new folder."
        )
    numbers |= {label: n for n, label in enumerate(unknown, len(project.names))}
    return numbers, "".join(f"{name}\n" for name in (*project.names.values(), *unknown))
