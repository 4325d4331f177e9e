import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detector import DetectError
from detector.core.merging import merged
from detector.datasets.loading import read_dataset
from detector.labelling.folder import LabelFolder
from detector.labelling.frames import frames_folder
from detector.labelling.label_file import Box, Labels
from detector.media.images import read_image
from scripts.example_data import voc
from tests.helpers import image, write_video

CAT, DOG = Box.of([1, 2, 30, 40], "cat"), Box.of([5, 5, 20, 20], "dog")
letters = st.lists(st.sampled_from("abcdef"), unique=True)


def add(folder, number, *boxes):
    base = folder.read(number)
    return folder.save(number, base, Labels((*base.boxes, *boxes), True))


@given(letters, letters, letters)
def test_merging_keeps_both_sides_changes_and_may_be_repeated(base, mine, theirs):
    result, (b, m, t) = merged(base, mine, theirs), map(set, (base, mine, theirs))
    assert set(result) == (m - b) | (t - b) | (b & m & t)
    assert merged(base, mine, result) == result


@pytest.mark.parametrize("kind", ["voc", "yolo", "csv"])
def test_other_labels_open_stay_as_they_are_and_yield_to_a_correction(tmp_path, kind):
    photos = tmp_path / "images"
    (tmp_path / "labels").mkdir()
    for name in "ab":
        image(photos / f"{name}.jpg")
        if kind == "voc":
            (photos / f"{name}.xml").write_text(voc([("0", 16, 12, 48, 36)], (64, 48)))
        elif kind == "yolo":
            (tmp_path / "labels" / f"{name}.txt").write_text("0 0.5 0.5 0.5 0.5")
    if kind == "csv":
        rows = "".join(f"{name}.jpg,16,12,48,36,0\n" for name in "ab")
        (photos / "labels.csv").write_text(f"image,x1,y1,x2,y2,label\n{rows}")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    folder = LabelFolder(photos)
    assert folder.read(0) == Labels((Box.of([16, 12, 48, 36], "0"),), True)
    add(folder, 0, CAT)
    (tmp_path / "data.yaml").write_text("train: images\nnames: ['0']")
    for given_path in [photos, *[tmp_path / "data.yaml"] * (kind == "yolo")]:
        found = {
            s.path.name: s.labels.tolist() for s in read_dataset(given_path).require_valid().samples
        }
        assert found == {"a.jpg": ["0", "cat"], "b.jpg": ["0"]}
    assert all(path.read_bytes() == content for path, content in before.items())


def test_what_labelme_wrote_is_kept_and_so_is_its_original(tmp_path):
    outline = {"label": "cat", "points": [[1, 2], [30, 9], [9, 40]], "description": "tabby"}
    point = {"label": "eye", "points": [[5, 5]], "shape_type": "point"}
    text = json.dumps({"shapes": [outline, point], "flags": {"night": True}, "by": "Ada"})
    image(tmp_path / "a.jpg").with_suffix(".json").write_text(text)
    add(folder := LabelFolder(tmp_path), 0, DOG)
    folder.rename("cat", "lynx")
    document = json.loads((tmp_path / "a.json").read_text())
    assert document["shapes"][:2] == [point, outline | {"label": "lynx"}]
    assert document["by"] == "Ada" and document["flags"] == {"unfinished": False, "night": True}
    assert [path.read_text() for path in (tmp_path / ".detect-originals").iterdir()] == [text]


def test_photos_of_one_name_and_other_json_files_do_not_clash(tmp_path):
    for name in "a.jpg", "a.png", "b.jpg":
        image(tmp_path / name)
    (tmp_path / "b.json").write_text('{"title": "Holiday"}')
    folder = LabelFolder(tmp_path)
    for number, box in enumerate([CAT, DOG, CAT]):
        add(folder, number, box)
    found = {s.path.name: s.labels.tolist() for s in read_dataset(tmp_path).require_valid().samples}
    assert found == {"a.jpg": ["cat"], "a.png": ["dog"], "b.jpg": ["cat"]}
    assert [LabelFolder(tmp_path).read(n).boxes for n in range(3)] == [(CAT,), (DOG,), (CAT,)]
    assert (tmp_path / "b.json").read_text() == '{"title": "Holiday"}'


def test_a_file_that_another_program_changes_or_breaks_loses_nothing(tmp_path):
    image(tmp_path / "a.jpg")
    base = add(folder := LabelFolder(tmp_path), 0, CAT)
    text = (tmp_path / "a.json").read_text().replace('"cat"', '"lynx"')
    (tmp_path / "a.json").write_text(text[:50])
    with pytest.raises(DetectError, match=r"a\.json"):
        folder.save(0, base, Labels((CAT, DOG), True))
    assert (tmp_path / "a.json").read_text() == text[:50] and folder.state_of(0) == "unreadable"
    (tmp_path / "a.json").write_text(text)
    assert folder.save(0, base, Labels((CAT, DOG), True)).boxes == (DOG, CAT._replace(label="lynx"))


def test_an_unedited_export_is_a_draft_and_check_counts_it(tmp_path, astronaut, detect):
    for name in "ab":
        Image.fromarray(astronaut).save(tmp_path / f"{name}.jpg")
    detect("run", tmp_path, "-m", "face", "--export", "labelme", tmp_path)
    base = (folder := LabelFolder(tmp_path)).read(0)
    assert base.boxes[0].draft and not folder.samples()
    folder.save(0, base, Labels((base.boxes[0]._replace(draft=False),), True))
    assert len(folder.samples()) == 1
    assert "nobody has edited (used as if they were right): 1" in detect("check", tmp_path).stdout


def test_the_model_does_not_learn_from_a_test_split(tmp_path):
    image(tmp_path / "test" / "a.jpg"), image(tmp_path / "train" / "b.jpg")
    folder = LabelFolder(tmp_path)
    add(folder, 0, CAT), add(folder, 1, CAT)
    assert [sample.path.name for sample in folder.samples()] == ["b.jpg"]


def test_a_video_gives_one_photo_of_each_scene(tmp_path, astronaut):
    scenes = [astronaut[y : y + 120, 100:260] for y in (0, 150, 300)]
    clip = write_video(tmp_path / "a.mp4", [scenes[n] for n in (0, 1, 0, 2) for _ in range(10)])
    photos = [read_image(path) for path in sorted(frames_folder(clip).iterdir())]
    assert np.abs(np.subtract(photos, scenes, dtype=int)).mean() < 6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-frames", "a.mp4"]
