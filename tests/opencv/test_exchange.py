import cv2
import numpy as np
import pytest

import detector
from detector import DetectError
from detector.features.extractor import Lattice
from detector.opencv import HOGDescriptor
from tests.helpers import assert_fails

SMALL = (32, 48), (8, 8), (4, 4), (4, 4), 9


@pytest.fixture(scope="module")
def image(astronaut):
    return cv2.cvtColor(cv2.resize(astronaut, (203, 261)), cv2.COLOR_RGB2BGR)


def window_scores(model, image):
    """Through the model's own extractor and scan."""
    template, grid = model.templates[0], model.pyramid.extractor(image[:, :, ::-1].copy())
    return template.first.without_rejection().score_map(grid, template.window.size).ravel()


@pytest.mark.parametrize("settings", [(), SMALL], ids=["default", "five arguments"])
@pytest.mark.parametrize("grey", [False, True])
def test_the_descriptor_equals_opencvs(opencv4, image, settings, grey):
    image = image[:150, :90, 0].copy() if grey else image[:150, :90].copy()
    for extra in ((), ((4, 12), (6, 8)), ((8, 8), (0, 0), [(3, 5), (16, 8)])):
        theirs = opencv4(
            "cv2.HOGDescriptor(*s).compute(image, *extra)", s=settings, image=image, extra=extra
        )
        np.testing.assert_allclose(
            HOGDescriptor(*settings).compute(image, *extra), theirs, atol=1e-3
        )


@pytest.mark.parametrize("suffix", ["xml", "yml"])
def test_the_stock_model_converts_and_ours_exports(opencv4, image, tmp_path, detect, suffix):
    stock, ours = (str(tmp_path / f"{name}.{suffix}") for name in ("stock", "ours"))
    opencv4("hog.save(path)", path=stock)
    detect("convert", stock, tmp_path / "stock.npz")
    detect("convert", "person-opencv", ours)
    for path, model in ((stock, tmp_path / "stock.npz"), (ours, "person-opencv")):
        theirs = opencv4("cv2.HOGDescriptor(path).detect(image, -99)[1]", path=path, image=image)
        np.testing.assert_allclose(
            window_scores(detector.load(model), image), np.ravel(theirs), atol=0.01
        )


def test_the_pyramids_blocks_are_opencvs_blocks(image):
    extractor = detector.load("person-opencv").pyramid.extractor
    np.testing.assert_allclose(
        extractor.grid(image, Lattice(12, 20, 8, 15, 7)), extractor(image)[2:17, 1:8], atol=1e-5
    )


@pytest.mark.parametrize(
    "options",
    [{"groupThreshold": 0}, {}, {"winStride": (4, 4), "padding": (8, 8), "scale": 1.1}],
    ids=str,
)
def test_with_the_same_weights_the_boxes_are_opencvs(opencv4, image, options):
    hog = HOGDescriptor()
    hog.setSVMDetector(opencv4("hog.getDefaultPeopleDetector()"))
    ours = hog.detectMultiScale(image, hitThreshold=-1.2, **options)
    theirs = opencv4(
        "hog.detectMultiScale(image, hitThreshold=-1.2, **options)", image=image, options=options
    )
    assert [(a.shape, a.dtype) for a in ours] == [(a.shape, a.dtype) for a in theirs]
    np.testing.assert_allclose(
        *(np.sort(np.column_stack(each), axis=0) for each in (ours, theirs)), atol=1.01
    )


def test_the_usual_snippet_saves_loads_and_finds_nothing_on_a_blank(tmp_path, image):
    hog, again = HOGDescriptor(), HOGDescriptor(*SMALL)
    hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
    assert hog.detectMultiScale(np.zeros((200, 200, 3), np.uint8), winStride=(8, 8)) == ((), ())
    hog.save(tmp_path / "hog.xml")
    assert again.load(tmp_path / "hog.xml") and not again.load(tmp_path / "absent.xml")
    np.testing.assert_allclose(again.detect(image, -9)[1], hog.detect(image, -9)[1], atol=1e-5)


def test_the_usual_snippet_finds_people(data):
    hog = HOGDescriptor()
    hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
    photos = sorted((data("INRIAPerson") / "Test" / "pos").glob("person_0*"))[:10]
    assert (
        sum(len(hog.detectMultiScale(cv2.imread(str(p)), padding=(8, 8))[0]) > 0 for p in photos)
        >= 8
    )


def test_what_cannot_be_exchanged_gets_a_message(tmp_path, detect):
    for text in (
        "",
        "<a>",
        '<?xml version="1.0"?><opencv_storage><cascade>1</cascade></opencv_storage>',
        "%YAML:1.0\na: " + "[" * 10**5,
    ):
        (tmp_path / "a.xml").write_text(text)
        assert_fails(
            detect("convert", tmp_path / "a.xml", tmp_path / "a.npz"), "not a HOG detector"
        )
    assert_fails(detect("convert", "person-hog", tmp_path / "b.xml"), "--config dalal-triggs")
    with pytest.raises(DetectError, match="not supported"):
        HOGDescriptor((64, 128), (24, 24), (8, 8), (8, 8), 9)
    with pytest.raises(DetectError, match="needs 3780"):
        HOGDescriptor().setSVMDetector(np.zeros(5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\twinSize: [ 64, 128 ]", "line 4: Tabs are prohibited"),
        ('   winSize: [ "64", 128 ]', "winSize must be plain numbers"),
        ("   winSize: [ 64 ]", "winSize has 1 numbers, not 2"),
        ("   winSize: [ 64, 128 ]", "no blockSize"),
    ],
)
def test_a_faulty_file_gets_a_message_with_its_fault(tmp_path, detect, text, cause):
    (tmp_path / "a.yml").write_text(f"%YAML:1.0\n---\nhog:\n{text}\n")
    assert_fails(detect("convert", tmp_path / "a.yml", tmp_path / "a.npz"), cause)


def test_a_conversion_that_does_not_exist_is_named(tmp_path, detect, signs):
    hog = tmp_path / "hog.yml"
    detect("convert", "person-opencv", hog)
    (tmp_path / "yolo.onnx").write_bytes(bytes(range(256)))
    for source, target, cause in (
        ("person", "x.tflite", "we write only .onnx"),
        (signs, "x.onnx", "--config dalal-triggs"),
        (signs, "x.npz", "we write only .onnx"),
        (hog, "x.onnx", "not a model file"),
        (hog, "x.xml", "is OpenCV's already"),
        (tmp_path / "yolo.onnx", "x.npz", "we read only OpenCV's HOG files"),
    ):
        result = detect("convert", source, tmp_path / target)
        assert result.exit_code == 1 and cause in result.stderr and not (tmp_path / target).exists()
