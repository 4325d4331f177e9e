import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from detector.cli.main import COMMANDS
from detector.datasets.loading import read_dataset
from detector.training.network import plan
from detector.web.server import Page
from scripts import example_data
from tests.datasets import writers
from tests.helpers import DETECT
from tests.models.tiny_yolos import tiny_yolo

ROOT = Path(__file__).parents[2]


def python(program, *words, **environment):
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, words)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def imported_by(*words):
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import detector.__main__"
    )
    return set(python(program, *words).stdout.split())


def test_help_and_run_import_only_what_they_need(example):
    assert {"click", "numpy", "numba", "cv2"} & imported_by("--help") == {"click"}
    heavy = {
        "numba",
        "sklearn",
        "matplotlib",
        "skimage",
        "av",
        "onnx",
        "onnxruntime",
        "huggingface_hub",
        "detector.classify",
        "detector.training",
    }
    assert heavy & imported_by("run", example / "photo.jpg", "-m", "person-hog") == {"numba"}
    assert heavy & imported_by("run", example / "photo.jpg") == {"numba", "onnxruntime"}


@pytest.mark.parametrize("words", [*COMMANDS, "classify train", "classify run", "classify eval"])
def test_every_command_has_an_example(detect, words):
    assert f"  detect {words} " in detect(*words.split(), "--help").stdout


@pytest.mark.slow
def test_with_nowhere_to_cache_it_compiles_says_so_and_runs(example):
    program = (
        "from numba.core import caching; caching.CacheImpl._locator_classes = []\n"
        "import detector.__main__"
    )
    done = python(program, "run", example / "photo.jpg", "-m", "face-hog")
    assert "1 face" in done.stdout and done.stderr.count("Compiling") == 1


def test_a_missing_libgl_gets_one_line_with_the_fix(example, tmp_path):
    (tmp_path / "cv2.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file')"
    )
    done = python(
        "import detector.__main__", "run", example / "photo.jpg", PYTHONPATH=str(tmp_path)
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "libgl1" in done.stderr


def signs_as_inria():
    """The example's signs and clip stand in for INRIA's people and a street."""
    shutil.copy("clip.mp4", "street.mp4")
    for split in ("Train", "Test"):
        (photos := Path("INRIAPerson", split, "pos")).mkdir(parents=True)
        images = {
            Path(shutil.copy(s.path, photos)): (320, 240, s.boxes.round().astype(int).tolist())
            for s in read_dataset(split.lower()).samples[:8]
        }
        writers.pascal(photos.parent, images)


def label_more(scratch):
    """It stands for the user of the page, which tests/web drives."""
    example_data.write_signs(scratch, 6, seed=3)
    for labels in scratch.glob("*.xml"):
        shutil.copy(labels, "more")


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/hog.md"])
def test_every_command_and_snippet_in_the_docs_runs(page, tmp_path, monkeypatch, detect, weights):
    """Setup lines (`make`, `pip`, `git`) are run by .ci/run."""
    text = (ROOT / page).read_text()
    example_data.main(tmp_path / "example")
    monkeypatch.chdir(tmp_path / "example")
    monkeypatch.setattr(Page, "serve", lambda *_, **__: label_more(tmp_path / "truth"))
    monkeypatch.setattr(plan, "PIXELS", plan.PIXELS / 10)  # tests/training has whole trainings
    signs_as_inria()
    shutil.copy("clip.mp4", "road.mp4")
    tiny_yolo("yolo11n.onnx", metadata={"names": "{0: 'car', 1: 'bus'}"})
    lines = [
        line
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        for line in block.splitlines()
    ]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("detect ")
    ]
    assert len(commands) > 2
    if not importlib.util.find_spec("torch"):
        commands = [words for words in commands if "--from" not in words]
    for words in commands:
        result = detect(*words)
        assert result.exit_code == 0, (words, result.output)
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, {})


@pytest.mark.parametrize("option", ["--threshold", "--min-size", "--max-size", "--start", "--end"])
def test_nan_is_wrong_usage(example, detect, option):
    result = detect("run", example / "photo.jpg", option, "nan")
    assert result.exit_code == 2 and "not a number" in result.stderr


@pytest.mark.slow
def test_the_python_recipes_run(example, tmp_path, monkeypatch):
    """The clip stands in for the camera, and nothing is shown."""
    pytest.importorskip("pandas"), pytest.importorskip("supervision")
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "example"))
    capture, shown, names = cv2.VideoCapture, [], {}
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: capture("clip.mp4"))
    monkeypatch.setattr(cv2, "imshow", lambda _, picture: shown.append(picture))
    monkeypatch.setattr(cv2, "waitKey", lambda _: 0)
    text = (ROOT / "docs" / "recipes.md").read_text()
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, names)
    assert len(shown) == 20 and set(names["table"].label) == {"face"}
    assert names["detections"].tracker_id.tolist() == [1]
    assert names["counts"].peak.tolist() == [1, 1] and names["counts"]["in"].sum() == 0


@pytest.mark.parametrize(
    "use", ["detector.load()", "detector.run", "detector.classify", "import detector.opencv"]
)
@pytest.mark.slow
def test_the_library_names_a_missing_libgl_too(tmp_path, use):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open it')")
    program = f"import detector\ntry: {use}\nexcept detector.DetectError as error: print(error)"
    assert "libgl1" in python(program, PYTHONPATH=str(tmp_path)).stdout


@pytest.mark.slow
def test_what_a_second_process_compiles_is_what_a_hog_scan_needs(example, tmp_path):
    """A kernel that is cached for other types than the scan's would be compiled twice."""
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    helper = "from detector.cli.startup import _compile_scan; _compile_scan()"
    subprocess.run([sys.executable, "-c", helper], env=fresh, check=True)
    helped = {path.name.split("-")[0] for path in tmp_path.rglob("*.nbc")}
    words = "run", example / "photo.jpg", "-m", "person-hog", "--threshold", "0"
    subprocess.run([*DETECT, *words], env=fresh, check=True, capture_output=True)
    cached = [path.name.split("-")[0] for path in tmp_path.rglob("*.nbc")]
    assert {"byte_scan.windows_over", "nms._find_owners"} < helped
    assert all(cached.count(name) == 1 for name in helped)
