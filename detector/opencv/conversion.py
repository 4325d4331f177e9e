"""The work of `detect convert`, which converts between OpenCV's HOG files and our models."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from detector.core.archive import is_model_file
from detector.core.errors import DetectError
from detector.core.guard import Kind, require_replaceable
from detector.features.dalal_triggs import DalalTriggs
from detector.features.pyramid import Pyramid
from detector.models.base import Detector
from detector.models.nms import Nms
from detector.models.sliding.detector import SlidingWindowDetector
from detector.models.sliding.template import Template, Window
from detector.models.store import NAMES, load
from detector.opencv.settings import (
    SUFFIXES,
    HogSettings,
    by_columns,
    read_settings,
    write_settings,
)

OTHER_FORMATS = (".onnx", ".pt", ".pth", ".pb", ".tflite", ".engine", ".mlmodel", ".svm", ".dat")
PEOPLE_WINDOWS = ((64, 128), (48, 96))
PERSON_IN_WINDOW = 0.55, 100 / 128  # A person takes these shares of the window's width and height.
# The overhang is small because such a model has seen no cut objects, and boxes are voted on because
# it has no box regression.
OVERHANG, VOTE = 0.15, 1.0
UNCALIBRATED = 3.0, 0.0  # OpenCV's threshold of 0 becomes a score of 0.5


def convert(
    source: str,
    target: Path,
    label: str | None = None,
    object_size: tuple[float, float] | None = None,
) -> None:
    """Convert `source` to OpenCV's format if `target` is XML or YAML, and otherwise from it."""
    ours = source in NAMES or is_model_file(Path(source))
    if target.suffix.lower() in SUFFIXES:
        if not ours and os.path.isfile(source) and _is_hog_file(Path(source)):
            raise DetectError(f"{source} is OpenCV's already. To make a model, name an .npz file.")
        require_replaceable(target, Kind("a HOG detector", _is_hog_file))
        write_settings(target, to_opencv(load(source)))
    elif ours or target.suffix.lower() in OTHER_FORMATS:
        raise DetectError(
            f"Cannot convert {source} to {target.name}: we write only .onnx from a network, "
            "OpenCV's HOG files (.xml, .yml) from a HOG model, and a model (.npz) from those."
        )
    elif Path(source).suffix.lower() in OTHER_FORMATS:
        raise DetectError(f"Cannot convert {source}: we read only OpenCV's HOG files (.xml, .yml).")
    else:
        from_opencv(read_settings(Path(source)), label, object_size, Path(source).name).save(target)


def _is_hog_file(path: Path) -> bool:
    with suppress(DetectError):
        return bool(read_settings(path))
    return False


def from_opencv(
    settings: HogSettings,
    label: str | None = None,
    object_size: tuple[float, float] | None = None,
    name: str = "",
) -> Detector:
    """Build a detector from OpenCV's settings and weights.

    `object_size` is the object's width and height in the window, which the file does not say.
    """
    extractor, people = settings.extractor(), tuple(settings.winSize) in PEOPLE_WINDOWS
    shares = PERSON_IN_WINDOW if people else 1
    width, height = object_size or np.multiply(settings.winSize, shares).tolist()
    if not extractor.cell <= min(width, height) <= max(width, height) <= 2 * max(settings.winSize):
        raise DetectError(
            f"An object of {width:g}x{height:g} px does not suit a window of {settings.winSize}."
        )
    window = Window(*settings.window, width / extractor.cell, height / extractor.cell)
    label = label or ("person" if people else "object")
    template = Template(label, window, settings.linear(), calibration=UNCALIBRATED)
    card = {"trained_on": f"unknown data; converted from {name}, so its scores are not calibrated"}
    pyramid = Pyramid(extractor, overhang=OVERHANG)
    return SlidingWindowDetector(pyramid, (template,), Nms(vote=VOTE), min_size=height, card=card)


def to_opencv(model: Detector) -> HogSettings:
    """Return OpenCV's settings and weights for a model of one linear Dalal-Triggs template."""
    if not (
        isinstance(model, SlidingWindowDetector)
        and isinstance(extractor := model.pyramid.extractor, DalalTriggs)
        and len(model.templates) == 1
        and (template := model.templates[0]).scorer is template.first
    ):
        raise DetectError(
            "OpenCV can load only one linear template on Dalal-Triggs features. "
            "Train with `--config dalal-triggs`, on one class."
        )
    cell, block = (extractor.cell,) * 2, (2 * extractor.cell,) * 2
    weights, bias = template.first.hyperplane()
    return HogSettings(
        template.window.in_pixels(extractor),
        block,
        cell,
        cell,
        winSigma=extractor.sigma * block[0],
        L2HysThreshold=extractor.clip,
        gammaCorrection=extractor.gamma,
        svmDetector=np.append(by_columns(weights, template.window.size), bias).astype(np.float32),
    )
