"""Finding files in folders."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from detector.media.image_files import FOREIGN_SUFFIXES, IMAGE_SUFFIXES

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m2t .m2ts .m2v "  # noqa: SIM905
    ".m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogm .ogv .qt .rm .rmvb .ts .vob .webm "
    ".wmv .y4m".split()
)
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", ".ds_store")


def is_litter(name: str) -> bool:
    """What operating systems and NAS boxes leave in folders."""
    return name.startswith("._") or name.lower() in _LITTER


def is_hidden(name: str) -> bool:
    return name.startswith(".") or is_litter(name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_picture(path: Path) -> bool:
    """An image or video, whether or not we can read it."""
    return is_image(path) or is_video(path) or path.suffix.lower() in FOREIGN_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """Those directly in it, by name."""
    return sorted(path for path in folder.iterdir() if is_image(path) and not is_hidden(path.name))


def walk(
    folder: Path,
    on_hidden: Callable[[Path], object] = lambda _: None,
    _above: frozenset[str] = frozenset(),
) -> Iterator[Path]:
    """Everything under `folder`, by name, a folder at a time, but for the folders that could be
    listed. So a broken link or a locked folder is yielded: `fault_of` says what is wrong."""
    _above |= {os.path.realpath(folder)}  # a link back to a parent would never end
    try:
        with os.scandir(folder) as entries:
            names = sorted((_is_folder(e), e.name) for e in entries if not is_litter(e.name))
    except OSError:
        yield folder
        return
    for is_folder, name in names:
        if is_hidden(name):
            on_hidden(folder / name)
        elif not is_folder:
            yield folder / name
        elif os.path.realpath(folder / name) not in _above:
            yield from walk(folder / name, on_hidden, _above)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def fault_of(path: Path) -> str | None:
    """Why something that `walk` gave is not a plain file."""
    if os.path.isfile(path):
        return None
    try:
        path.stat()
    except OSError as error:
        return f"{path} is unreadable: {error.strerror}."
    return (
        f"{path} is unreadable: {'it cannot be listed' if path.is_dir() else 'not a plain file'}."
    )
