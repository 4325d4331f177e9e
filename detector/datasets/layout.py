"""Finding the images and the candidate label files that a path from the user refers to."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.splits import Tree, split_named
from detector.datasets import inria
from detector.datasets.formats import SUFFIXES, labelme
from detector.datasets.yolo_project import (
    NAME_LISTS,
    YAML_SUFFIXES,
    Project,
    labels_folder,
    read_project,
)
from detector.media.folders import is_image, is_picture, walk
from detector.results.pairing import LABEL_FOLDER


@dataclass
class Layout:
    """The files that belong to one path that the user gave."""

    given: Path
    root: Path
    """The folder below which folder and file names may indicate splits."""
    files: list[Path] = field(default_factory=list)
    """The files that may hold labels."""
    images: list[Path] = field(default_factory=list)
    """The images that the user meant, labelled or not."""
    nearby: list[Path] = field(default_factory=list)
    """Other images that the labels may refer to."""
    searched: list[Path] = field(default_factory=list)
    """The folders that were searched for images."""
    lists: list[Path] = field(default_factory=list)
    """The files that list the images of a split."""
    project: Project | None = None
    """The YOLO project, if the user named its YAML file."""
    left_out: list[tuple[str, str]] = field(default_factory=list)

    def add(self, folder: Path, labels: bool = True, images: bool = True) -> None:
        """Add the label files, the images, or both, from anywhere below `folder`."""
        for path in walk(folder):
            if is_image(path):
                self.images += [path] * images
            elif is_picture(path) and images:
                self.left_out.append(("Videos, and pictures that we cannot read", str(path)))
            elif labels and _may_hold_labels(path):
                if _is_split_list(path):
                    self.lists.append(path)
                elif "imagesets" not in (part.lower() for part in path.parts[-3:-1]):
                    self.files.append(path)
        self.searched += [folder] * images

    def search(self, folder: Path) -> None:
        """Take the images below `folder` as `nearby`."""
        self.searched = [folder]
        self.nearby = list(filter(is_image, walk(folder)))

    def parts(self, path: Path) -> tuple[str, ...]:
        """Return the parts of `path` below the root, or none if it lies outside."""
        whole, root = (Path(os.path.abspath(each)) for each in (path, self.root))  # noqa: PTH100
        return whole.parts[len(root.parts) :] if whole.is_relative_to(root) else ()

    def tree(self, lists: list[Path]) -> Tree:
        """Return the splits implied by the layout's folders and by these label files' names."""
        folders = {path.parent for path in (*self.files, *self.images, *self.nearby)}
        return Tree(map(self.parts, [*folders, *(path.with_suffix("") for path in lists)]))


def layout_of(path: Path) -> Layout:
    """Find the files for a folder, a YOLO YAML file, a split's image list or a label file."""
    if not os.path.exists(path):
        raise DetectError(f"{path} does not exist.")
    if path.is_dir():
        return _of_folder(path)
    if path.suffix.lower() in YAML_SUFFIXES:
        return _of_project(path, read_project(path))
    if _is_split_list(path):
        layout = _of_folder(_set_root(path.parent))
        layout.given, layout.lists = path, [path]
        return layout
    if is_picture(path):
        raise DetectError(f"{path} is a picture. Name its folder, or its label file.")
    layout = Layout(path, path.parent, [path])
    layout.search(_set_root(path.parent))
    return layout


def _of_folder(folder: Path) -> Layout:
    layout, labels = Layout(folder, folder), labels_folder(folder.absolute())
    tops = inria.photo_folders(folder)
    for top in tops or [folder]:
        layout.add(top)
    crops = [sub for sub in sorted(folder.iterdir()) if tops and sub.is_dir() and sub not in tops]
    layout.left_out += [("Folders of crops from the same photos", str(each)) for each in crops]
    if labels and all(map(labelme.is_corrected, layout.files)):
        layout.add(Path(os.path.normpath(folder / os.path.relpath(labels, folder))), images=False)
    elif (root := _set_root(folder)) != folder:
        layout.search(root)
    return layout


def _of_project(path: Path, project: Project) -> Layout:
    assert project.root
    missing = [item for item in project.absent if item.startswith("train") or not project.splits]
    if missing:
        raise DetectError(f"{path}: cannot find `{missing[0]}` from {project.root}.")
    layout = Layout(path, project.root, project=project)
    folders = project.image_folders + [project.root] * (not project.lists_training)
    for folder in folders:
        if not any(parent in folders for parent in folder.parents):
            labels = labels_folder(folder)
            layout.add(folder, labels=labels is None)
            if labels:
                layout.add(labels, images=False)
    layout.files = [file for file in layout.files if file.suffix.lower() == ".txt"]
    beside = dict.fromkeys(path for image in layout.images for path in labelme.places_for(image))
    layout.files += filter(labelme.is_corrected, beside)
    layout.lists = [] if project.splits else layout.lists
    layout.left_out += [("Splits that are not there", f"{path}, {item}") for item in project.absent]
    return layout


def _set_root(folder: Path) -> Path:
    """Return the folder to search for images. For a folder of labels, that is one above it."""
    parts = Path(os.path.abspath(folder)).parts  # noqa: PTH100
    up = next((n for n in (2, 1) if len(parts) > n + 1 and _is_label_folder(parts[-n], n)), 0)
    if not up or any(is_image(path) and "panoptic" not in str(path) for path in walk(folder)):
        return folder
    return Path(os.path.normpath(folder.joinpath(*[".."] * up)))


def _is_label_folder(name: str, up: int) -> bool:
    """Check whether a folder's name suggests labels. The test is stricter two levels `up`."""
    if up > 1:
        return name.lower() in ("labels", "imagesets", "annotations")
    return bool(LABEL_FOLDER.search(name))


def _may_hold_labels(path: Path) -> bool:
    """Rule out other suffixes and lists of class names. Only `labels.txt` may be either."""
    return path.suffix.lower() in SUFFIXES and path.name.lower() not in NAME_LISTS[:-1]


def _is_split_list(path: Path) -> bool:
    """Check for one image name per line, as in VOC's `ImageSets/Main/` or Darknet's `train.txt`."""
    if path.suffix.lower() != ".txt" or not split_named(path.stem) or not os.path.isfile(path):
        return False
    if "imagesets" in (folders := [part.lower() for part in path.absolute().parts[-3:-1]]):
        return folders[-1] in ("main", "imagesets") and path.stem.isalpha()
    with path.open("rb") as file:
        head = file.read(4096).replace(b"\0", b"").decode("latin-1")
    rows = [row for line in head.splitlines() if (row := line.strip())][:2]
    return bool(rows) and all(is_image(Path(row)) for row in rows)
