"""YOLO: one text file an image, with class names in `data.yaml` or `classes.txt`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from detector.core.errors import DetectError
from detector.datasets.entry import Entry, Mark
from detector.datasets.finder import ImageFinder
from detector.datasets.parsing import at, lines, number, read_bytes
from detector.media.images import image_size

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = 1 << 20
_LEVELS_UP = 3  # from labels/train/ or train/labels/ to the set's root


@dataclass(frozen=True)
class Project:
    names: dict[int, str] = field(default_factory=dict)
    splits: dict[Path, str] = field(default_factory=dict)
    """By resolved image or folder."""
    keypoints: bool = False

    def split_of(self, image: Path) -> str | None:
        path = image.parent.resolve() / image.name
        return next((self.splits[p] for p in (path, *path.parents) if p in self.splits), None)


def find_project(folder: Path) -> Project:
    """The nearest file of class names at or above `folder`."""
    folder = folder.resolve()
    for parent in (folder, *folder.parents)[:_LEVELS_UP]:
        files = {p.name.lower(): p for p in sorted(parent.iterdir()) if not p.name.startswith(".")}
        for name in sorted(files, key=lambda name: not name.startswith("data")):
            if name.endswith(YAML_SUFFIXES) and _may_list_names(files[name]):
                return read_project(files[name])
        for name in NAME_LISTS:
            if name in files:
                return Project(dict(enumerate(line for _, line in lines(files[name]))))
    return Project()


def _may_list_names(path: Path) -> bool:
    return path.is_file() and (
        path.stem.lower() == "data" or b"\nnames:" in b"\n" + read_bytes(path)
    )


def read_project(path: Path) -> Project:
    document = _load_yaml(path)
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise DetectError(f"{path}: expected the classes, as in `names: [cat, dog]`.")
    bases = [
        path.parent,
        path.parent / (document["path"] if isinstance(document.get("path"), str) else ""),
    ]
    splits: dict[Path, str] = {}
    for split in ("test", "val", "train"):  # a folder listed twice is for training
        listed = document.get(split) or []
        for item in listed if isinstance(listed, list) else [listed]:
            if isinstance(item, str):
                splits |= dict.fromkeys(_listed(item, bases), split)
    numbered = {int(number(key, str(path))): name.strip() for key, name in names.items()}
    return Project(numbered, splits, "kpt_shape" in document)


def _load_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise DetectError(f"{path} is over the limit of 1 MB for a YAML file.")
    try:
        return yaml.load(read_bytes(path), yaml.BaseLoader)  # all text: a class "no" stays "no"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DetectError(f"{at(path, line)}: not YAML ({error.problem}).") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise DetectError(f"{path}: not YAML in UTF-8, or nested too deeply.") from error


def _listed(item: str, bases: list[Path]) -> list[Path]:
    """The folder or the list of images that a split names. Roboflow writes a stray `../`."""
    item = item.replace("\\", "/")
    options = [base / name for name in (item.removeprefix("../"), item) for base in bases]
    found = next((option.resolve() for option in options if option.exists()), None)
    if found is None or found.is_dir():
        return [found] if found else []
    return [(found.parent / line.replace("\\", "/")).resolve() for _, line in lines(found)]


def read(path: Path, finder: ImageFinder, project: Project) -> list[Entry]:
    image = finder.beside(path)
    width, height = image_size(image)
    marks = []
    for where, line in lines(path):
        if line.startswith("#"):
            continue
        kind, *values = (number(word, where) for word in line.split())
        if len(values) in (4, 5) or (project.keypoints and len(values) > 4):
            x, y, w, h = values[:4]
            x1, y1, x2, y2 = x - w / 2, y - h / 2, x + w / 2, y + h / 2
        elif len(values) >= 6 and len(values) % 2 == 0:  # an outline
            x1, y1, x2, y2 = (edge(values[axis::2]) for edge in (min, max) for axis in (0, 1))
        else:
            raise DetectError(f"{where}: expected `class x y width height`.")
        if max(map(abs, values[:4])) > 2:
            raise DetectError(f"{where}: YOLO values are shares of the image, 0 to 1, not pixels.")
        if kind != int(kind) or kind < 0 or (project.names and kind not in project.names):
            raise DetectError(f"{where}: class {kind:g} is not in the list of class names.")
        box = (x1 * width, y1 * height, x2 * width, y2 * height)
        marks.append(Mark(box, project.names.get(int(kind), f"{kind:g}"), where))
    return [Entry(image, str(path), marks, split=project.split_of(image))]
