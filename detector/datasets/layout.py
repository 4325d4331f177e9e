"""What one path that the user gave stands for: files that may be labels, and images."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.splits import Tree, split_named
from detector.datasets import inria
from detector.datasets.formats import SUFFIXES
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
    given: Path
    root: Path
    """The folder below which names may tell splits."""
    files: list[Path] = field(default_factory=list)
    """Those that may be labels."""
    images: list[Path] = field(default_factory=list)
    """Those that the user meant, labelled or not."""
    nearby: list[Path] = field(default_factory=list)
    """More images that labels may mean."""
    searched: list[Path] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)
    """Files that list the images of a split."""
    project: Project | None = None
    """If the user named one."""
    left_out: list[tuple[str, str]] = field(default_factory=list)

    def add(self, folder: Path, labels: bool = True, images: bool = True) -> None:
        for path in walk(folder):
            if is_image(path):
                self.images += [path] * images
            elif is_picture(path) and images:
                self.left_out.append(("Videos, and pictures that we cannot read", str(path)))
            elif (
                not labels
                or path.suffix.lower() not in SUFFIXES
                or path.name.lower() in NAME_LISTS[:-1]
            ):
                continue
            elif _is_split_list(path):
                self.lists.append(path)
            elif "imagesets" not in (part.lower() for part in path.parts[-3:-1]):
                self.files.append(path)
        self.searched += [folder] * images

    def search(self, folder: Path) -> None:
        self.searched = [folder]
        self.nearby = list(filter(is_image, walk(folder)))

    def parts(self, path: Path) -> tuple[str, ...]:
        """Below the root."""
        whole, root = (Path(os.path.abspath(each)) for each in (path, self.root))  # noqa: PTH100
        return whole.parts[len(root.parts) :] if whole.is_relative_to(root) else ()

    def tree(self, lists: list[Path]) -> Tree:
        """Of its folders, and of the names of these label files."""
        folders = {path.parent for path in (*self.files, *self.images, *self.nearby)}
        return Tree(map(self.parts, [*folders, *(path.with_suffix("") for path in lists)]))


def layout_of(path: Path) -> Layout:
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
    others = [
        child for child in sorted(folder.iterdir()) if tops and child.is_dir() and child not in tops
    ]
    layout.left_out += [("Folders of crops from the same photos", str(each)) for each in others]
    if labels and not layout.files:
        layout.add(Path(os.path.normpath(folder / os.path.relpath(labels, folder))), images=False)
    elif (root := _set_root(folder)) != folder:
        layout.search(root)
    return layout


def _of_project(path: Path, project: Project) -> Layout:
    assert project.root
    if missing := [
        item for item in project.absent if item.startswith("train") or not project.splits
    ]:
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
    layout.lists = [] if project.splits else layout.lists
    layout.left_out += [("Splits that are not there", f"{path}, {item}") for item in project.absent]
    return layout


def _set_root(folder: Path) -> Path:
    """A folder of labels has its images beside it, not in it."""
    parts = Path(os.path.abspath(folder)).parts  # noqa: PTH100
    up = next((n for n in (2, 1) if len(parts) > n + 1 and _is_label_folder(parts[-n], n)), 0)
    if not up or any(is_image(path) and "panoptic" not in str(path) for path in walk(folder)):
        return folder
    return Path(os.path.normpath(folder.joinpath(*[".."] * up)))


def _is_label_folder(name: str, up: int) -> bool:
    return (
        name.lower() in ("labels", "imagesets", "annotations")
        if up > 1
        else bool(LABEL_FOLDER.search(name))
    )


def _is_split_list(path: Path) -> bool:
    """VOC's `ImageSets/Main/train.txt`, or Darknet's `train.txt`: one image's name a line."""
    if path.suffix.lower() != ".txt" or not split_named(path.stem) or not os.path.isfile(path):
        return False
    if "imagesets" in (folders := [part.lower() for part in path.absolute().parts[-3:-1]]):
        return folders[-1] in ("main", "imagesets") and path.stem.isalpha()
    with path.open("rb") as file:
        rows = [
            row.strip()
            for row in file.read(4096).replace(b"\0", b"").decode("latin-1").splitlines()
        ]
    rows = [row for row in rows if row][:2]
    return bool(rows) and all(is_image(Path(row)) for row in rows)
