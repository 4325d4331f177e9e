"""Finds all the patches of one person in a clip, so that `--review` can keep that person sharp."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.boxes import covered, iou, scaled
from detector.core.detections import Detections
from detector.pipeline.edits import Edit
from detector.pipeline.heads import heads_of
from detector.pipeline.review import Patches
from detector.viz.covers import MARGIN

ITS_OWN = 0.2  # the least IoU of a clicked patch with a person's head or body
ON_THE_HEAD, ON_ANOTHER = 0.1, 0.3  # of the head that a patch covers, with its margin
ON_EACH_OTHER = 0.6  # of the smaller of two boxes
TOGETHER = 0.8  # of a trail's frames: one that is on another so often follows the same object


def keeping(
    frames: Sequence[Patches], frame: int, row: int, people: Mapping[float, Detections]
) -> Edit:
    """Return the edit that takes away this patch, and all others of its person or object.

    `people` has each frame's tracked people, by its time.
    """
    here = frames[frame]
    clicked, there = here.boxes[row : row + 1], people.get(here.time, Detections())
    fits = np.maximum(iou(clicked, there.boxes), iou(clicked, heads_of(there.boxes)))[0]
    if there.ids is not None and fits.max(initial=0) > ITS_OWN:
        marks = _of_person(frames, people, int(there.ids[fits.argmax()]))
    elif here.trails is not None:
        marks = _of_trail(frames, int(here.trails[row]))
    else:
        marks = iter(())
    kept = [(here, clicked), *((each, each.boxes[mask]) for each, mask in marks)]
    rows = ((each.time, *box) for each, boxes in kept for box in boxes.round(1).tolist())
    return Edit(keep=tuple(dict.fromkeys(rows)))


def _of_person(
    frames: Sequence[Patches], people: Mapping[float, Detections], person: int
) -> Iterator[tuple[Patches, Array]]:
    """Mark the patches on this person's head. One that also hides someone else must stay."""
    for each in frames:
        found = people.get(each.time, Detections())
        if found.ids is None or person not in found.ids:
            continue
        heads, reach = heads_of(found.boxes), scaled(each.boxes, MARGIN)
        own = heads[found.ids == person]
        strangers = each.faces[_overlaps(each.faces, own).max(axis=1) < ON_EACH_OTHER]
        others = np.vstack([heads[found.ids != person], strangers])
        needed = (covered(others, reach) > ON_ANOTHER).any(axis=0)
        yield each, np.asarray((_overlaps(reach, own) > ON_THE_HEAD).any(axis=1) & ~needed)


def _of_trail(frames: Sequence[Patches], chosen: int) -> Iterator[tuple[Patches, Array]]:
    """Mark a trail's patches, and those of trails that go with it. One that passes by stays."""
    followed = [(each, each.trails) for each in frames if each.trails is not None]
    lives, near = Counter[int](), Counter[int]()
    for each, trails in followed:
        shares = _overlaps(each.boxes, each.boxes[trails == chosen])
        lives.update(trails.tolist())
        near.update(trails[(shares > ON_EACH_OTHER).any(axis=1)].tolist())
    same = [trail for trail, count in near.items() if count >= TOGETHER * lives[trail]]
    return ((each, np.isin(trails, same)) for each, trails in followed)


def _overlaps(a: Boxes, b: Boxes) -> Array:
    """Return what each pair shares, over the area of the smaller box."""
    return np.asarray(np.maximum(covered(a, b), covered(b, a).T))
