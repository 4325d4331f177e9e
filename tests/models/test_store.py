import json

import numpy as np
import pytest

import detector
from detector import DetectError
from detector.core import archive
from detector.models.store import BUNDLED, NAMES, locate
from tests.helpers import CASCADE, TWO_STAGE, assert_same


def edited(tmp_path, name, change):
    detector.load(name).save(tmp_path / "current.npz")
    with np.load(tmp_path / "current.npz") as file:
        arrays = dict(file)
    settings = json.loads(str(arrays.pop("settings")))
    change(settings)
    np.savez(tmp_path / "edited.npz", settings=json.dumps(settings), **arrays)
    return tmp_path / "edited.npz"


@pytest.mark.parametrize("name", ["face", CASCADE, "face-hog"])
def test_a_saved_model_detects_the_same(tmp_path, name, astronaut):
    detector.load(name).save(tmp_path / "copy")
    assert_same(
        detector.load(tmp_path / "copy").detect(astronaut, 0),
        detector.load(name).detect(astronaut, 0),
    )


def test_bundled_files_are_small_and_say_where_they_come_from():
    assert max(path.stat().st_size for path in BUNDLED.iterdir()) < 5e6
    assert all(detector.load(name).card["credit"] for name in NAMES)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(DetectError, match="Upgrade detect"):
        detector.load(edited(tmp_path, "person", lambda settings: settings.update(format=99)))


@pytest.mark.parametrize("name", [CASCADE, "person-hog"])
def test_a_model_that_would_read_outside_its_window_is_refused(tmp_path, name):
    path = edited(
        tmp_path, name, lambda settings: settings["model"]["templates"][0]["window"].update(rows=3)
    )
    with pytest.raises(DetectError, match="damaged"):
        detector.load(path)


def test_damaged_files_get_a_message(tmp_path):
    whole = locate("person-hog").read_bytes()
    np.savez(tmp_path / "pickle.npz", settings=np.array([{}], object))
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for content in (b"", b"text", whole[:5000], flipped, (tmp_path / "pickle.npz").read_bytes()):
        (tmp_path / "bad.npz").write_bytes(content)
        with pytest.raises(DetectError, match="damaged or is not a model"):
            detector.load(tmp_path / "bad.npz")


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(DetectError, match="Did you mean 'person'"):
        detector.load("persn")


@pytest.mark.parametrize("name", ["face", CASCADE, "face-hog"])
def test_a_model_as_another_program_rewrites_it_detects_the_same(tmp_path, name, astronaut):
    with np.load(locate(name)) as file:
        arrays = dict(file)
    settings = json.dumps(json.loads(str(arrays.pop("settings")), parse_int=float))
    kinds = {"f": ">f2", "i": None}
    arrays = {
        key: np.asfortranarray(a.astype(kinds[a.dtype.kind] or a.dtype.newbyteorder(">")))
        for key, a in arrays.items()
    }
    np.savez(tmp_path / "a.npz", settings=settings, **arrays)
    assert_same(*(detector.load(m).detect(astronaut) for m in (name, tmp_path / "a.npz")), 0.01)


@pytest.mark.parametrize("value", [2.5, "8", None, [8], {"array": "a0"}])
def test_a_count_that_is_no_whole_number_is_refused(tmp_path, value):
    path = edited(
        tmp_path, "face-hog", lambda s: s["model"]["pyramid"].update(levels_per_octave=value)
    )
    with pytest.raises(DetectError, match="levels_per_octave"):
        detector.load(path)


@pytest.mark.parametrize("name", ["face", CASCADE, "face-hog"])
@pytest.mark.parametrize(
    "spoil",
    [lambda a: a.astype(float), lambda a: a * np.float32("nan"), lambda a: a.astype(np.int8)[None]],
    ids=["float64", "NaN", "bytes"],
)
@pytest.mark.slow
def test_any_array_of_another_type_is_refused_or_works(tmp_path, name, spoil, portrait):
    with np.load(locate(name)) as file:
        arrays = dict(file)
    for key in arrays.keys() - {"settings"}:
        np.savez(tmp_path / "a.npz", **arrays | {key: spoil(arrays[key])})
        try:
            model = detector.load(tmp_path / "a.npz")
        except DetectError as error:
            assert "damaged" in str(error)
        else:
            assert_same(model.detect(portrait), detector.load(name).detect(portrait), 1e-3)


def test_an_array_is_unpacked_once_and_counts_each_time_that_it_is_named(tmp_path, monkeypatch):
    def repeated(settings):
        settings["model"]["card"] = {"table": {"many": [{"array": "a0"}] * 600}}

    path = edited(tmp_path, "person-hog", repeated)
    assert len(set(map(id, detector.load(path).card["many"]))) == 1
    monkeypatch.setattr(archive, "MAX_BYTES", 10 * path.stat().st_size)
    with pytest.raises(DetectError, match="unpacks to over"):
        detector.load(path)


@pytest.mark.parametrize(
    "change", [{"anchor": [0, 3]}, {"box_limit": -1}, {"box_bias": {"array": "a0"}}]
)
def test_a_proposal_network_whose_parts_do_not_fit_is_refused(tmp_path, change):
    with pytest.raises(DetectError, match="damaged"):
        detector.load(edited(tmp_path, TWO_STAGE, lambda s: s["model"]["proposals"].update(change)))
