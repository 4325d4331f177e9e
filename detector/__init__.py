"""Sliding-window object detection on a CPU.

>>> import detector
>>> found = detector.load("person").detect("street.jpg")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detector.core.errors import DetectError, explaining_imports

if TYPE_CHECKING:
    from detector.api import count, draw, hide, run
    from detector.core.detections import Detections
    from detector.evaluation.evaluate import evaluate
    from detector.model.detector import Detector
    from detector.model.store import load
    from detector.training.train import train

__all__ = [
    "DetectError",
    "Detections",
    "Detector",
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
    "Detector": "model.detector",
    "evaluate": "evaluation.evaluate",
    "load": "model.store",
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
