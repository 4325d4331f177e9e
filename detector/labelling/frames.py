"""Picks frames of a video that differ from each other, and saves them as photos to label."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import ItemError, counted
from detector.core.files import writing
from detector.core.progress import log, progress
from detector.media.clips import open_clip
from detector.media.folders import is_image
from detector.media.frames import Frame
from detector.media.images import write_image
from detector.results.picture_folder import require_no_hidden

MOST_FRAMES = 100
LEAST_APART = 0.2  # seconds
MOST_COMPARED = 5000  # frames, spread over the video
THUMBNAIL = 64, 48
CHANGED, LEAST_CHANGED = 16, 0.003  # grey levels; the share of a thumbnail that must change so


def frames_folder(video: Path) -> Path:
    """Return the folder of a video's frames, beside it. Make and fill it if it is not there."""
    folder = video.with_name(f"{video.stem}-frames")
    if folder.exists():
        log.info("Going on with the frames in %s.", folder)
        return folder
    require_no_hidden(video.parent)
    indices, thumbnails, due = list[int](), [], 0.0
    for frame, seconds in _frames(video, "Comparing frames"):
        if frame.time >= due or not indices:
            due = frame.time + max(LEAST_APART, seconds / MOST_COMPARED)
            indices.append(frame.index)
            thumbnails.append(cv2.resize(frame.brightness(), THUMBNAIL, None, 0, 0, cv2.INTER_AREA))
    wanted = {indices[row] for row in most_different(np.array(thumbnails), MOST_FRAMES)}
    # The folder gets its name only when it is whole, so that Ctrl-C leaves no half of it.
    with writing(folder), TemporaryDirectory(prefix=".", dir=video.parent) as scratch:
        (new := Path(scratch, "frames")).mkdir()
        for frame, _ in _frames(video, "Saving frames", quietly=True):
            if frame.index in wanted:
                write_image(new / f"{video.stem}-{frame.index:06}.jpg", frame.pixels)
            if frame.index >= max(wanted):
                break
        new.rename(folder)
    log.info("Saved the %s that differ most in %s.", counted(len(wanted), "frame"), folder)
    return folder


def most_different(thumbnails: Array, most: int) -> list[int]:
    """Choose rows one by one: each time the one that is least like all those chosen so far."""
    flat = thumbnails.reshape(len(thumbnails), -1).astype(np.int16)
    flat -= flat.mean(axis=1, keepdims=True).astype(np.int16)  # a change of light is no news
    chosen, apart = [0], np.ones(len(flat))
    while True:
        apart = np.minimum(apart, (np.abs(flat - flat[chosen[-1]]) > CHANGED).mean(axis=1))
        if len(chosen) == most or apart.max() < LEAST_CHANGED:
            return sorted(chosen)
        chosen.append(int(apart.argmax()))


def _frames(video: Path, title: str, quietly: bool = False) -> Iterator[tuple[Frame, float]]:
    """Yield each frame, with the video's length in seconds. A damaged end is passed over."""
    with closing(open_clip(video, is_image(video))) as clip:
        frame = None
        if clip.length == 1:
            raise ItemError(f"{video} is one picture. Name its folder.")
        try:
            for frame in progress(clip.frames(), title, clip.length):
                yield frame, clip.seconds or 0
        except ItemError as error:
            if frame is None:
                raise
            if not quietly:
                log.warning("%s", error)
