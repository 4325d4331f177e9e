"""What `--blur` hides when no model is named."""

import numpy as np
import pytest
import skimage.data

import detector
from detector.core.boxes import as_boxes, covered, scaled
from detector.media.images import read_image, write_image
from detector.pipeline.heads import faces_and_heads, heads_of
from detector.pipeline.options import BLUR_THRESHOLD
from detector.viz.covers import MARGIN
from tests.helpers import found

PERSON, FACE, ELSEWHERE = [100, 100, 160, 270], [119, 101, 141, 130], [400, 100, 422, 129]


def hidden(faces, people):
    """Each is a list of a box and its score. It returns the labels of what is hidden."""
    given = (
        found([box for box, _ in rows], [score for _, score in rows], label)
        for rows, label in ((faces, "face"), (people, "person"))
    )
    both = detector.Detections.concatenate(faces_and_heads(*given, 640 * 480))
    return both[both.scores >= BLUR_THRESHOLD].labels.tolist()


def test_a_clear_person_gets_a_head_unless_their_own_face_was_found():
    assert hidden([], [(PERSON, 0.9)]) == ["head"]
    assert hidden([(FACE, 0.9)], [(PERSON, 0.9)]) == ["face"]
    assert hidden([(ELSEWHERE, 0.9)], [(PERSON, 0.9)]) == ["face", "head"]
    assert hidden([([120, 104, 126, 112], 0.9)], [(PERSON, 0.9)]) == ["face", "head"]
    assert hidden([], [(PERSON, 0.2)]) == []


def test_a_guess_is_hidden_among_people_if_it_is_small_and_a_sure_face_always():
    wall = [200, 100, 600, 470]
    assert hidden([(ELSEWHERE, 0.25)], []) == []
    assert hidden([(FACE, 0.9), (ELSEWHERE, 0.25)], []) == ["face", "face"]
    assert hidden([(FACE, 0.9), (wall, 0.25)], []) == ["face"]
    assert hidden([(wall, 0.9)], []) == ["face"]


@pytest.mark.parametrize(
    ("person", "head"),
    [(PERSON, FACE), ([0, 0, 200, 220], [60, 0, 140, 120]), ([0, 0, 300, 80], [255, 10, 300, 50])],
    ids=["standing", "portrait", "lying"],
)
def test_a_heads_patch_covers_the_head(person, head):
    assert covered(as_boxes(head), scaled(heads_of(as_boxes(person)), MARGIN)) == 1


def test_the_default_hides_the_head_and_says_how_to_hide_the_person(astronaut, tmp_path, detect):
    write_image(tmp_path / "in" / "a.png", astronaut)
    write_image(tmp_path / "in" / "cup.png", skimage.data.coffee())
    words = "run", tmp_path / "in", "--blur-style", "solid", "--out"
    assert "Hiding faces and heads" in detect(*words, tmp_path / "heads").stderr
    both = "-m", "face", "-m", "person"
    assert "Hiding only: face, person." in detect(*words, tmp_path / "whole", *both).stderr
    heads, whole = (read_image(tmp_path / x / "a.png").max(axis=2) == 0 for x in ("heads", "whole"))
    face, chest = np.s_[70:170, 180:270], np.s_[280:340, 120:260]
    assert heads[face].all() and whole[face].all()
    assert heads[chest].mean() < 0.1 and whole[chest].all()
    assert np.array_equal(read_image(tmp_path / "heads" / "cup.png"), skimage.data.coffee())
