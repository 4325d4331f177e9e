from dataclasses import replace

import numpy as np
import pytest

import detector
from detector.evaluation.advice import advice_for
from detector.evaluation.result import Evaluation
from detector.metrics import mistakes as kinds
from detector.metrics.matching import Truth
from detector.metrics.protocols import score_label
from tests.helpers import found, image, sample


@pytest.mark.parametrize("method", ["templates", "transfer"])
@pytest.mark.parametrize("true", ["yield", "bicycle"])
def test_advice_follows_the_model_and_its_errors(signs, method, true):
    model = replace(detector.load(signs), card={"config": {"method": method}})
    samples = [sample([[0, 0, 60, 60], [90, 0, 110, 20]], [true, "stop"])]
    detections = [found([[0, 0, 60, 60]], [0.9], "stop")]
    score = score_label(samples, detections, "stop")
    result = Evaluation("m", "voc", samples, detections, [score], np.array([40]), [], model)
    advice = advice_for(result, kinds.find_mistakes(Truth.of(samples), score, result.min_sizes))
    confused = advice[kinds.OTHER_CLASS]
    assert f"'{true}' is taken for 'stop'" in confused
    assert ("together" in confused) == (true == "bicycle")
    assert ("--config best" in confused) == ((true, method) == ("yield", "templates"))
    assert "--min-size 20" in advice[kinds.TOO_SMALL] and not advice[kinds.DUPLICATE]


def test_people_under_the_size_that_a_large_picture_is_scanned_from_get_min_size(tmp_path):
    image(tmp_path / "a.png", (1920, 1080))
    (tmp_path / "a.csv").write_text("image,x1,y1,x2,y2,label\na.png,100,100,124,160,person\n")
    detector.evaluate(tmp_path / "a.csv", "person", out=tmp_path / "out")
    report = (tmp_path / "out" / "report.html").read_text()
    assert "Try --min-size 60" in report and "Label more objects" not in report
