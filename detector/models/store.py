"""Loads detectors from files and by name, and migrates the files of earlier releases."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detector.core import archive
from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.features import EXTRACTORS
from detector.features.pyramid import Pyramid
from detector.learn.cascade import Cascade
from detector.learn.kernel_svm import IntersectionSvm, KernelSvm
from detector.learn.kernels import Kernel
from detector.learn.linear import Linear
from detector.models.base import Detector, Model
from detector.models.custom import CustomDetector
from detector.models.network.backbone import Backbone, Conv
from detector.models.network.fpn import FloatNetwork, Level
from detector.models.network.int8 import Int8Conv, Int8Network
from detector.models.network.perceptron import Perceptron
from detector.models.network.proposals import DenseFeatures, ProposalNetwork
from detector.models.network.roi_head import RoiFeatures, RoiHead
from detector.models.network.single_stage import SingleStageDetector
from detector.models.network.two_stage import TwoStageDetector
from detector.models.nms import Nms
from detector.models.sliding.detector import SlidingWindowDetector
from detector.models.sliding.stages import BoxRegressor, Rescorer
from detector.models.sliding.template import Template, Window
from detector.models.sliding.windows import Picks

BUNDLED = Path(__file__).parent.parent / "bundled"
NAMES = ("person", "person-hog", "person-opencv", "face", "face-hog")
UNREAD = (".pt", ".pth", ".engine", ".tflite", ".torchscript", ".weights")  # other programs' models

KINDS: archive.Kinds = {
    **EXTRACTORS,
    "detector": Detector,
    "nms": Nms,
    "sliding-window detector": SlidingWindowDetector,
    "pyramid": Pyramid,
    "template": Template,
    "window": Window,
    "linear": Linear,
    "cascade": Cascade,
    "picks": Picks,
    "rescorer": Rescorer,
    "kernel": Kernel,
    "kernel-svm": KernelSvm,
    "intersection-svm": IntersectionSvm,
    "box-regressor": BoxRegressor,
    "two-stage detector": TwoStageDetector,
    "network": Backbone,
    "convolution": Conv,
    "dense-features": DenseFeatures,
    "proposal-network": ProposalNetwork,
    "roi-features": RoiFeatures,
    "perceptron": Perceptron,
    "roi-head": RoiHead,
    "single-stage detector": SingleStageDetector,
    "float-network": FloatNetwork,
    "int8-network": Int8Network,
    "level": Level,
    "int8-convolution": Int8Conv,
}
"""The classes that a detector's file may hold, by their names in that file."""

ModelLike = Model | str | os.PathLike[str]
Tree = dict[str, Any]


def load(model: ModelLike = "person") -> Detector:
    """Load a bundled model by its name, a model file, or a YOLO's ONNX file.

    A `Model` of your own is wrapped.

    >>> detector.load("person-hog").labels
    ('person',)
    """
    if isinstance(model, Detector):
        return model
    if is_in_memory(model):
        return CustomDetector.of(model)  # type: ignore[arg-type]
    if (suffix := (path := locate(model)).suffix.lower()) in UNREAD and not archive.is_model_file(
        path
    ):
        raise DetectError(f"We cannot run {path}. Export it to ONNX, and name the .onnx file.")
    if suffix == ".onnx" and not archive.is_model_file(path):
        from detector.models.onnx.reading import load_onnx

        return load_onnx(path)
    migrations = {1: _from_format_1, 2: _from_format_2}
    return archive.load(path, Detector, KINDS, migrations)  # type: ignore[type-abstract]


def is_in_memory(model: object) -> bool:
    return callable(getattr(model, "detect", None))


def threads_for(models: Iterable[Detector], threads: int | None) -> int | None:
    """A user's own model is called from one thread, in order, unless they ask for more."""
    return threads or (threads if all(model.thread_safe for model in models) else 1)


def locate(model: Any) -> Path:
    """Return the file that a bundled name or a path stands for."""
    if isinstance(model, str) and model in NAMES:
        return BUNDLED / f"{model}.npz"
    if not os.path.isfile(path := as_path(model, "A model without a detect method")):
        hint = suggestion(str(model), NAMES)
        raise DetectError(f"'{model}' is neither a model file nor a bundled model. {hint}")
    return path


def _from_format_1(detector: Tree) -> None:
    """A template had a `frame`, and kept its `later` stages apart from its `regressor`."""
    for template in detector["templates"]:
        template["window"] = template.pop("frame") | {"kind": "window"}
        template["stages"] = [*template.pop("later"), *filter(None, [template.pop("regressor")])]


def _from_format_2(detector: Tree) -> None:
    """One class held the settings of both detectors, and a network was stored as a template."""
    nms = {key: detector.pop(key) for key in ("overlap", "vote", "iou", "soft") if key in detector}
    detector["nms"] = nms | {"kind": "nms", "class_agnostic": detector.pop("exclusive", False)}
    stages, amodal = detector.pop("stages", ()), detector.pop("amodal", False)
    factors, detector["kind"] = detector.pop("growth", [1, 1]), "sliding-window detector"
    for template in detector["templates"]:
        for stage in filter(
            None, [template["first"], template["first"].get("gate"), *template["stages"]]
        ):
            _rename(stage, floor="reject_below", floors="reject_below")
    if not stages:
        return
    (template,), (head,) = detector.pop("templates"), stages
    window, first, (regressor,) = template["window"], template["first"], template["stages"]
    proposals = {
        "kind": "proposal-network",
        "features": detector.pop("pyramid")["extractor"] | {"kind": "dense-features"},
        "anchor": [window["width"], window["height"]],
        "reject_below": first["reject_below"],
        **{f"score_{key}": first[key] for key in ("weights", "bias")},
        **{f"box_{key}": regressor[key] for key in ("weights", "bias", "limit")},
    }
    for unused in "most", "spare", "flipped":  # the first two capped the objects in a crowd
        head.pop(unused, None)
    _rename(head, floor="reject_below", passes="orientations")
    _rename(head, unseen="skipped_odds", doubt="size_penalty")
    head["kind"], head["features"]["kind"] = "roi-head", "roi-features"
    for features in proposals["features"], head["features"]:
        _rename(features, network="backbone")
    detector.update(kind="two-stage detector", proposals=proposals, roi_head=head)
    detector.update(amodal=amodal, min_size_factors=factors)


def _rename(tree: Tree, **names: str) -> None:
    tree.update({new: tree.pop(old) for old, new in names.items() if old in tree})
