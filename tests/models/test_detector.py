import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

import detector
from detector import DetectError
from detector.core.boxes import as_boxes, centres, iou, mirrored, sizes
from detector.core.candidates import Candidates
from detector.features import pyramid
from detector.learn.calibration import sigmoid
from detector.media.images import read_image
from detector.metrics.protocols import score_label
from detector.models.base import NO_LIMITS
from detector.models.network import single_stage, two_stage
from detector.models.store import NAMES
from scripts import sets
from tests.helpers import CASCADE, SCENE, TWO_STAGE, assert_same

FACE = as_boxes([175, 60, 275, 180])  # the astronaut's head
faces = pytest.mark.parametrize(
    "name", ["face", CASCADE, "face-hog"], ids=["network", "cascade", "hog"]
)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [(1, 1), (193, 16), (0, 5), (3, 2000)])
def test_an_image_smaller_than_the_window_has_no_detections(name, size, rng):
    assert not len(detector.load(name).detect(rng.integers(0, 256, size[::-1], np.uint8), 0))


def test_an_image_lower_than_the_window_has_no_people(astronaut):
    assert not len(detector.load("person-hog").detect(astronaut[:101, :77], 0))


@faces
def test_the_face_is_found_in_colour_in_grey_and_in_the_mirror(name, astronaut):
    model = detector.load(name)
    grey = cv2.cvtColor(astronaut, cv2.COLOR_RGB2GRAY)
    for image, box in ((astronaut, FACE), (grey, FACE), (astronaut[:, ::-1], mirrored(FACE, 512))):
        found = model.detect(image)
        assert iou(found.boxes[:1], box) > 0.55 and found.labels[0] == "face"


@faces
@pytest.mark.parametrize("crop", [np.s_[:, 188:], np.s_[55:185, 172:280]], ids=["cut", "filling"])
def test_an_object_at_the_border_is_found_and_clipped(name, crop, astronaut):
    image = astronaut[crop]
    found = detector.load(name).detect(image)
    assert sizes(found.boxes)[0, 1] > 90 and found.boxes[0, 0] < 15
    assert (found.boxes >= 0).all() and (found.boxes[:, 2:] <= image.shape[1::-1]).all()


def test_paths_pillow_images_and_odd_arrays_give_the_same(astronaut, tmp_path):
    model, frozen = detector.load("face-hog"), astronaut.copy()
    frozen.flags.writeable = False
    Image.fromarray(astronaut).save(tmp_path / "a.png")
    for same in (
        tmp_path / "a.png",
        Image.fromarray(astronaut),
        frozen,
        astronaut.repeat(2, 1)[:, ::2],
    ):
        assert_same(model.detect(same, 0), model.detect(astronaut, 0))


def detect_face(image):
    return detector.load("face").detect(image, 0, threads=2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_workers_give_the_serial_result(astronaut):
    model = detector.load("face")
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda n: model.detect(astronaut, 0, threads=n), [1, 2, 3, 1]))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results.append(pool.apply_async(detect_face, [astronaut]).get(60))
    for result in results:
        assert_same(result, model.detect(astronaut, 0))


@faces
def test_tiles_give_the_result_of_the_whole(name, astronaut, monkeypatch):
    model, large = detector.load(name), np.tile(astronaut[:303, 100:401], (3, 3, 1))
    counts, results = [], []
    for side in (10000, 250):
        monkeypatch.setattr(pyramid, "TILE_PIXELS", side)
        monkeypatch.setattr(single_stage, "TILE_SIDE", side)
        monkeypatch.setattr(pyramid, "TILE_WINDOWS", 0)
        counts.append(
            len(list((model.tiles if name == "face" else model.levels)(large, NO_LIMITS)))
        )
        results.append(model.detect(large, 0))
    assert counts[1] > (2 if name == "face" else 4) * counts[0]
    assert_same(*(f[np.lexsort(f.boxes.round().T)] for f in results), 1e-4)


@faces
def test_regions_limit_the_scan_and_keep_the_scores(name, astronaut):
    model = detector.load(name)
    near = model.detect(astronaut, regions=[FACE[0], FACE[0] + 9])
    assert_same(near[0], model.detect(astronaut)[0], 1e-3 if name == "face" else 1e-4)
    assert (
        centres(model.detect(astronaut, 0, regions=[[0, 300, 512, 512]]).boxes)[:, 1] > 250
    ).all()


@faces
def test_a_region_may_limit_the_heights(name, astronaut):
    model, height = detector.load(name), FACE[0, 3] - FACE[0, 1]
    near = model.detect(astronaut, regions=[[*FACE[0], height / 1.6, height * 1.6]])
    whole = model.detect(astronaut)
    assert (
        near.scores[0] == pytest.approx(whole.scores[0])
        and iou(near.boxes, whole.boxes)[0, 0] > 0.95
    )
    small = model.detect(astronaut, 0, regions=[[0, 0, 512, 512, 0, height / 3]])
    assert not (iou(small.boxes, FACE) > 0.5).any()
    assert not len(model.detect(astronaut, 0, regions=[]))
    with pytest.raises(DetectError, match="A region is"):
        model.detect(astronaut, regions=[[0, 0, 512]])


def test_a_small_min_size_upsamples_and_max_size_leaves_out(astronaut):
    model, small = (
        detector.load("face"),
        cv2.resize(astronaut, (90, 90), interpolation=cv2.INTER_AREA),
    )
    assert iou(model.detect(small, min_size=14).boxes[:1], FACE * 90 / 512) > 0.5
    assert not (iou(model.detect(astronaut, max_size=50).boxes, FACE) > 0.5).any()
    with pytest.raises(DetectError, match="200 megapixels"):
        model.detect(astronaut, min_size=0.5)


@faces
def test_proposals_keep_their_boxes_and_the_true_one_scores_highest(name, astronaut):
    boxes = [[300, 300, 380, 400], FACE[0].tolist(), [0, 0, 2, 3], [5, 5, 5, 5]]
    scored = detector.load(name).score_boxes(astronaut, boxes)
    assert scored.boxes.tolist() == boxes
    assert (scored.scores > 0.5).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("name", "folder", "floor"),
    [
        ("person", "INRIAPerson", 0.945),
        ("person-hog", "INRIAPerson", 0.85),
        ("face", "fddb", 0.955),
        ("face-hog", "fddb", 0.87),
    ],
)
def test_bundled_models_score_what_their_cards_say(data, name, folder, floor):
    test, min_size = data(folder), 100 if name == "person" else None
    if folder == "fddb":
        test = sorted(test.glob("*/*0[78]-ellipseList.txt"))
    ap, (stated,) = (
        detector.evaluate(test, name, positives_only=True, min_size=min_size).ap,
        detector.load(name).card["tests"].values(),
    )
    assert ap >= floor and ap == pytest.approx(stated["ap"], abs=0.003)


def test_sizes_hold_for_classes_of_any_shape(astronaut):
    face = detector.load("face-hog")
    (first, *_) = face.templates
    squat = replace(
        first, label="squat", window=replace(first.window, height=first.window.height / 3)
    )
    both = replace(face, templates=(*face.templates, squat), min_size=face.min_size / 3)
    for limits in ({"min_size": 100}, {"min_size": 100, "max_size": 140}):
        found = both.detect(astronaut, **limits)
        assert found.labels.tolist() == ["face"] and iou(found.boxes, FACE) > 0.55
    found = both.detect(astronaut, 0.3, max_size=60)
    assert "squat" in found.labels and (sizes(found.boxes)[:, 1] < 80).all()


def test_overlapping_regions_return_nothing_outside_them_all(astronaut):
    model, corner = detector.load("face"), [[0, 0, 512, 40], [0, 0, 40, 512]]
    found = model.detect(astronaut, 0, regions=corner)
    assert (centres(found.boxes).min(axis=1) <= 40).all()
    heights = [[*FACE[0], 0, 30], [200, 170, 512, 512, 0, 500]]
    assert not len(model.detect(astronaut, regions=heights))


@pytest.mark.parametrize(
    "call",
    [
        lambda m, image: m.score_boxes(image, np.zeros((4, 5))),
        lambda m, image: m.score_boxes(image, [[0, 0, 9, 9], [1, 2]]),
        lambda m, image: m.score_boxes(image, [0, 0, 9, np.nan]),
        lambda m, image: m.detect(image, min_size=(30, 30)),
        lambda m, image: m.detect(image, max_size="30"),
        lambda m, image: m.detect(image, max_size=np.nan),
        lambda m, image: m.detect(image, "0.5"),
        lambda m, image: m.detect(image, threads=1.5),
        lambda m, image: m.detect(image, regions=[[0, 0, 9, 9], [1]]),
        lambda m, image: m.detect(image.astype(complex)),
        lambda m, image: m.detect(image.astype(object)),
        lambda m, image: m.detect("a\0.jpg"),
        lambda m, image: m.save(None),
        lambda m, image: detector.load(None),
        lambda m, image: detector.load("a" * 999),
        lambda m, image: detector.evaluate([], m),
        lambda m, image: detector.evaluate(None, m),
        lambda m, image: detector.train([]),
        lambda m, image: detector.train([3]),
        lambda m, image: detector.train(".", config=3),
        lambda m, image: detector.classify.train("absent"),
    ],
)
def test_bad_arguments_get_a_message(call, portrait):
    with pytest.raises(DetectError, match=r"\w+ \w+"):
        call(detector.load("face"), portrait)


def test_person_finds_the_small_people_of_a_street_with_no_options(data):
    data("street")
    frames, samples = sets.street_clip("MOT16-11", every=20)
    model = detector.load("person")
    assert score_label(samples, [model.detect(each, 0) for each in frames], "person").ap > 0.66


def test_each_person_in_the_sample_clip_is_boxed(data):
    model, middles = detector.load("person"), (140, 330, 570, 790, 1020, 1290)
    clip = cv2.VideoCapture(str(next(data("video").glob("*.mp4"))))
    for middle in middles:
        clip.set(cv2.CAP_PROP_POS_FRAMES, middle - 20)
        counts = [len(model.detect(clip.read()[1][:, :, ::-1])) for _ in range(40)]
        assert counts.count(1) >= 36, middle


@pytest.mark.parametrize("degrees", [-45, -25, 25, 45])
def test_a_rolled_face_is_found(astronaut, degrees):
    turn = cv2.getRotationMatrix2D(centres(FACE)[0].tolist(), degrees, 1)
    found = detector.load("face").detect(cv2.warpAffine(astronaut, turn, (512, 300)))
    assert iou(found.boxes[:1], FACE) > 0.5


def test_the_default_size_follows_the_picture_within_its_bounds():
    model = detector.load("person")
    heights = [model.min_size_in(w, w * 3 // 4) for w in (64, 640, 1280, 8000)]
    assert heights == pytest.approx([54 / 1.85, 54, 54 * 2**0.5, 54 * 1.85])
    assert model.min_size_in(8000, 6000, max_size=120) == pytest.approx(60)
    for width, height in zip((640, 1280), heights[1:3], strict=True):
        tile = next(model.tiles(np.zeros((width * 3 // 4, width, 3), np.uint8), NO_LIMITS))
        assert tile.scale == pytest.approx(model.upsampling(height))
    assert detector.load("face-hog").min_size_in(8000, 6000) == detector.load("face-hog").min_size


def test_soft_suppression_keeps_a_box_behind_another_and_drops_a_duplicate():
    boxes = as_boxes([[0, 0, 40, 100], [10, 10, 35, 70], [1, 0, 41, 100], [60, 0, 90, 80]])
    given = Candidates.at(np.zeros((4, 2)), boxes, np.array([5.0, 4, 3, 0]), "person", 0, 0)
    nms = replace(detector.load("person").nms, vote=0)
    soft, hard = (replace(nms, soft=s)(given, (200, 200), ["person"]) for s in (0.1, 0))
    assert soft.boxes.tolist() == boxes[[0, 3, 1]].tolist()
    assert hard.boxes.tolist() == boxes[[0, 3]].tolist()
    assert np.exp(soft.scores) == pytest.approx([np.exp(5), 1, 0.1 * sigmoid(np.array(4))])


def test_proposals_that_the_roi_head_skips_stay_with_low_scores():
    model = detector.load(TWO_STAGE)
    best = model.detect(SCENE).boxes[:1]
    for odds, kept in ((None, False), (-19, True)):
        blind = replace(model, roi_head=replace(model.roi_head, reject_below=99, skipped_odds=odds))
        assert (iou(blind.detect(SCENE, 0).boxes, best) > 0.5).any() == kept
        assert not len(blind.detect(SCENE, 0.05))


def test_a_two_stage_models_tiles_and_regions_give_the_result_of_the_whole(monkeypatch):
    model, large = detector.load(TWO_STAGE), np.tile(read_image(SCENE), (2, 2, 1))
    whole, count = model.detect(large, 0), len(list(model.tiles(large, NO_LIMITS)))
    assert iou(model.detect(large, regions=whole.boxes[:1]).boxes, whole.boxes[:1]) > 0.95
    monkeypatch.setattr(two_stage, "TILE_PIXELS", 150)
    assert len(list(model.tiles(large, NO_LIMITS))) > count
    assert_same(*(f[np.lexsort(f.boxes.round().T)] for f in (model.detect(large, 0), whole)), 1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_each_bundled_model_finds_what_it_is_for_and_nothing_else(name, astronaut):
    figure = np.full((300, 240, 3), 200, np.uint8)
    cv2.ellipse(figure, (120, 62), (13, 17), 0, 0, 360, (150, 110, 90), -1)
    cv2.fillConvexPoly(
        figure, np.array([[96, 86], [144, 86], [139, 160], [101, 160]]), (150, 40, 40)
    )
    for side in (-1, 1):
        cv2.line(figure, (120 + 22 * side, 92), (120 + 34 * side, 160), (150, 40, 40), 11)
        cv2.line(figure, (120 + 10 * side, 160), (120 + 20 * side, 245), (40, 45, 70), 17)
    person = cv2.GaussianBlur(figure, (0, 0), 1), as_boxes([75, 35, 165, 260])
    model = detector.load(name)
    pixels, box = (astronaut, FACE) if model.labels == ("face",) else person
    assert iou(model.detect(pixels).boxes, box).round().tolist() == [[1]]
    assert not len(model.detect(skimage.data.coffee()))


def test_a_mirrored_detector_finds_in_a_mirror_image_what_the_first_does(portrait):
    model = detector.load(CASCADE)
    in_mirror = model.mirrored().detect(portrait[:, ::-1])
    assert iou(mirrored(in_mirror.boxes, 200), model.detect(portrait).boxes) > 0.85
    with pytest.raises(DetectError, match="Only a sliding-window"):
        detector.load("face").mirrored()
