"""What `--blur` hides when no model is named: faces, and the heads of people who show none.

A guess at a face is hidden if that costs little and is likely to matter: if it is small, or lies
where a person's head would be, or is among other people.
"""

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.detections import Detections
from detector.core.overlaps import greatest, shared_areas
from detector.pipeline.hide import SURE
from detector.pipeline.thorough import penalised

LABELS = "face", "head"
CLEAR_PERSON, LIKELY_PERSON = 0.75, 0.25  # scores
HEAD_SIDES = 0.62, 0.58  # of a person's width
HEAD_HEIGHTS = 0.14, 0.65  # the least and the greatest share of a person's height
LYING = 1.5  # a box this many times as wide as high may have its head anywhere
# These change a guess's log odds. Higher penalties spoil less of a picture, and leave more faces.
LARGE_PENALTY = 1.4  # for each octave over `CHEAP`. A smaller guess gains as much, for one octave
CHEAP = 0.04  # of the picture's mean side
BODILESS_PENALTY = 1.0  # off a likely person's head
UNCLEAR_PENALTY = 2.5  # on the head of a person who is not clear
ALONE_PENALTY = 1.5  # in a picture with no sure face and no clear person
CROWD_BONUS = 0.7  # for each doubling of the sure faces or of the clear people
GUESS_GROWTH = 1.2  # a guess's box is as unsure as its score, so it gets a wider margin


def faces_and_heads(faces: Detections, people: Detections, area: int) -> list[Detections]:
    """Take both models' candidates in a picture of this many pixels, and return those to hide."""
    heads, sure = _heads(people, LIKELY_PERSON), faces.scores >= SURE
    count = max(sure.sum(), (heads.scores >= CLEAR_PERSON).sum())
    common = -CROWD_BONUS * np.log2(count) if count else ALONE_PENALTY
    bodiless = greatest(faces.boxes, geometry.scaled(heads.boxes, 1.5), share=True) < 0.7
    heads = heads[~_have_faces(heads.boxes, faces.boxes[sure])]
    return [
        _weighed(faces, ~sure, common + BODILESS_PENALTY * bodiless, area, GUESS_GROWTH),
        _weighed(heads, heads.scores < CLEAR_PERSON, common + UNCLEAR_PENALTY, area, 1),
    ]


def doubtful(faces: Detections, people: Detections, least: float) -> Detections:
    """Return the faces from a score of `least`, and the heads of people who have none of those."""
    faces, heads = faces[faces.scores >= least], _heads(people, SURE)
    return faces + heads[~_have_faces(heads.boxes, faces.boxes)]


def _heads(people: Detections, least: float) -> Detections:
    people = people[people.scores >= least]
    return people.with_columns(boxes=heads_of(people.boxes), labels=[LABELS[1]] * len(people))


def _weighed(
    found: Detections, guesses: Array, penalty: Array | float, area: int, growth: float
) -> Detections:
    """Score the guesses by what hiding them is worth. None becomes sure by it."""
    octaves = np.log2(geometry.areas(found.boxes) / area / CHEAP**2) / 2
    scores = penalised(found, penalty + LARGE_PENALTY * octaves.clip(-1)).scores
    boxes = np.where(guesses[:, None], geometry.scaled(found.boxes, growth), found.boxes)
    scores = np.where(guesses, scores.clip(0, 0.98 * SURE), found.scores)
    return found.with_columns(boxes=boxes, scores=scores).best_first()


def heads_of(people: Boxes) -> Boxes:
    """Return where these people's heads are, by the shapes of their boxes."""
    (widths, heights), (x, _) = geometry.sizes(people).T, geometry.centres(people).T
    half, tall = HEAD_SIDES[0] * widths / 2, HEAD_SIDES[1] * widths
    bottom = people[:, 1] + tall.clip(HEAD_HEIGHTS[0] * heights, HEAD_HEIGHTS[1] * heights)
    heads = np.column_stack([x - half, people[:, 1], x + half, bottom])
    return np.where((widths > LYING * heights)[:, None], people, heads)


def _have_faces(heads: Boxes, faces: Boxes) -> Array:
    """A far smaller face is that of someone behind."""
    rows, cols, shared = shared_areas(geometry.scaled(heads, 1.4), faces)
    areas = geometry.areas(faces)[cols]
    own = (shared > 0.5 * areas) & (areas > 0.08 * geometry.areas(heads)[rows])
    return np.bincount(rows[own], minlength=len(heads)) > 0
