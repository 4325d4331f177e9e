"""Sliding-window object detection on a CPU.

>>> import detector
>>> found = detector.load("face").detect("photo.jpg")
>>> found.labels.tolist()
['face']

The examples in this package run on the files of the tutorial. In them, `model` is the bundled
`face`, and `frames` has the time and the pixels of each frame of `clip.mp4`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detector.core.errors import DetectError, explaining_imports

if TYPE_CHECKING:
    from detector.api import count, draw, hide, run
    from detector.core.detections import Detections
    from detector.counting.counter import Counter
    from detector.evaluation.evaluate import evaluate
    from detector.models.base import Detector, Model
    from detector.models.store import load
    from detector.tracking.tracker import Tracker
    from detector.training.train import train

__all__ = [
    "Counter",
    "DetectError",
    "Detections",
    "Detector",
    "Model",
    "Tracker",
    "count",
    "draw",
    "evaluate",
    "hide",
    "load",
    "run",
    "train",
]

# Imported on first use, so that `detect --help` loads neither NumPy nor numba.
_HOMES = {
    "Detections": "core.detections",
    "Detector": "models.base",
    "Model": "models.base",
    "Counter": "counting.counter",
    "Tracker": "tracking.tracker",
    "evaluate": "evaluation.evaluate",
    "load": "models.store",
    "train": "training.train",
    **dict.fromkeys(("count", "draw", "hide", "run"), "api"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("detect-cpu")
    if name == "classify":
        return import_module("detector.classify")
    if name not in _HOMES:
        raise AttributeError(f"module 'detector' has no attribute {name!r}")
    with explaining_imports():
        return getattr(import_module(f"detector.{_HOMES[name]}"), name)
