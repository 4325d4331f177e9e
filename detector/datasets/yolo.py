"""YOLO: one text file an image, with class names in `data.yaml` or `classes.txt`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from detector.core.errors import DetectError
from detector.core.parsing import at, lines, number, read_bytes
from detector.datasets.entry import Entry, Mark
from detector.datasets.finder import ImageFinder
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
    file: Path | None = None

    def split_of(self, image: Path) -> str | None:
        path = image.parent.resolve() / image.name
        return next((self.splits[p] for p in (path, *path.parents) if p in self.splits), None)


def find_project(folder: Path, levels: int = _LEVELS_UP) -> Project:
    """The nearest file of class names at or above `folder`."""
    folder = folder.resolve()
    for parent in filter(Path.is_dir, (folder, *folder.parents)[:levels]):
        files = {p.name.lower(): p for p in sorted(parent.iterdir()) if not p.name.startswith(".")}
        for name in sorted(files, key=lambda name: not name.startswith("data")):
            if name.endswith(YAML_SUFFIXES) and _may_list_names(files[name]):
                return read_project(files[name])
        for name in NAME_LISTS:
            if name in files:
                return Project(
                    dict(enumerate(line for _, line in lines(files[name]))), file=files[name]
                )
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
    return Project(numbered, splits, "kpt_shape" in document, path)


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


def numbers_for(folder: Path, labels: list[str]) -> tuple[dict[str, int], list[tuple[Path, str]]]:
    """The class numbers for new label files in `folder`, and the list to write if it needs one.
    Label files that are there already keep their meaning."""
    listed = folder / "classes.txt"
    labelled = folder.is_dir() and any(p.name not in NAME_LISTS for p in folder.rglob("*.txt"))
    in_set = labelled or "labels" in (part.lower() for part in folder.absolute().parts[-2:])
    project = find_project(folder, _LEVELS_UP if in_set else 1)
    if labelled and not project.names:
        raise DetectError(
            f"{folder} has label files and no list of classes, so their numbers are unknown. "
            "Add a classes.txt, or export to a new folder."
        )
    names = dict(project.names)
    numbers = {name.casefold(): n for n, name in names.items()} | {v: n for n, v in names.items()}
    unknown = [
        label
        for label in labels
        if label not in numbers and (len(label) < 2 or label.casefold() not in numbers)
    ]
    if unknown and project.file not in (None, listed.resolve()):
        raise DetectError(
            f"{project.file} has no class '{unknown[0]}'. Add it there, or export to a new folder."
        )
    names |= dict(enumerate(unknown, len(names)))
    numbers |= {name: number for number, name in names.items()}
    new = [(listed, "".join(f"{name}\n" for name in names.values()))] if unknown else []
    return {label: numbers.get(label, numbers.get(label.casefold(), 0)) for label in labels}, new
