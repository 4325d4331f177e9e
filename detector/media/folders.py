"""Finding files in folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from detector.media.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()  # noqa: SIM905
)


def is_litter(name: str) -> bool:
    """Hidden files, and what operating systems and NAS boxes leave in folders."""
    return name.startswith(".") or name.lower() in (
        "thumbs.db",
        "desktop.ini",
        "__macosx",
        "@eadir",
    )


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """Those directly in it, by name."""
    return sorted(path for path in folder.iterdir() if is_image(path) and not is_litter(path.name))


def walk(folder: Path, skip: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under `folder`, by name, a folder at a time. `skip` holds resolved folders."""
    skip |= {folder.resolve()}  # a link back to a parent would never end
    with os.scandir(folder) as entries:
        names = sorted((e.is_dir(), e.name) for e in entries if not is_litter(e.name))
    for is_folder, name in names:
        if not is_folder:
            yield folder / name
        elif (folder / name).resolve() not in skip:
            yield from walk(folder / name, skip)
