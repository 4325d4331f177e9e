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
    """Tell whether a name is one that operating systems and NAS boxes leave in folders."""
    return name.startswith("._") or name.lower() in _LITTER


def is_hidden(name: str) -> bool:
    return name.startswith(".") or is_litter(name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_picture(path: Path) -> bool:
    """Tell whether the suffix is an image's or a video's, even of a format that we cannot read."""
    return is_image(path) or is_video(path) or path.suffix.lower() in FOREIGN_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """List the images that are directly in a folder, sorted by name."""
    return sorted(path for path in folder.iterdir() if is_image(path) and not is_hidden(path.name))


def walk(
    folder: Path,
    on_hidden: Callable[[Path], object] = lambda _: None,
    _above: frozenset[str] = frozenset(),
) -> Iterator[Path]:
    """Yield every file under `folder`, sorted by name, one folder at a time.

    A broken link or a folder that cannot be listed is yielded too, and `fault_of` says what is
    wrong with it. Hidden entries go to `on_hidden` instead.
    """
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
    """Return why a path from `walk` is not a plain file, or None if it is one."""
    if os.path.isfile(path):
        return None
    try:
        path.stat()
    except OSError as error:
        return f"{path} is unreadable: {error.strerror}."
    reason = "it cannot be listed" if path.is_dir() else "not a plain file"
    return f"{path} is unreadable: {reason}."
