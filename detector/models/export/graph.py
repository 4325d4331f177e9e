"""The graph of a whole `SingleStageDetector`: resizing, its passes, their boxes, and suppression.

The network's part is the one that we run ourselves. The rest follows `SingleStageDetector.tiles`
and `cells.py`, with their constants, and a test holds it to their results.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import write_whole
from detector.core.guard import Kind, require_replaceable, starts_with
from detector.models.base import Detector
from detector.models.export.suppression import Found, suppressed
from detector.models.export.symbols import Builder, Symbol
from detector.models.network import single_stage
from detector.models.network.cells import LARGEST_OFFSET
from detector.models.network.fpn import MEAN
from detector.models.network.graph import PRODUCER, declare
from detector.models.network.single_stage import SingleStageDetector
from detector.models.network.two_stage import TwoStageDetector
from detector.models.onnx.exported import INPUT, KEY, OUTPUTS
from detector.models.sliding.detector import SlidingWindowDetector

ONNX_FILE = Kind("an ONNX model", starts_with(rb"\x08.\x12\x06" + PRODUCER.encode()))


def export(model: Detector, path: Path) -> None:
    """Write the model as an ONNX file that needs nothing but a runtime."""
    if isinstance(model, SlidingWindowDetector):
        raise DetectError(
            "Only a network can be written as ONNX, and this model slides a window. OpenCV 4 can "
            "run a HOG model: train with --config dalal-triggs, and convert that to a .yml file. "
            "Or train a network, with --config best."
        )
    if not isinstance(model, SingleStageDetector):
        old = isinstance(model, TwoStageDetector)
        raise DetectError(
            "This model is from an earlier `best`. Train it again to write it as ONNX."
            if old
            else "This model is an ONNX file already."
        )
    require_replaceable(path, ONNX_FILE)
    write_whole(path, serialised(model))


def serialised(model: SingleStageDetector) -> bytes:
    add = Builder()
    declare(add.graph.message.input, INPUT, "uint8", ("height", "width", 3))
    image = Symbol(add, INPUT)
    size = add("Shape", image).take([1, 0]).astype("float32")
    found = suppressed(_candidates(model, image.expanded(0), size), size, model.nms, model.labels)
    results = found.boxes, add("Sigmoid", found.odds), found.classes
    for (name, (dtype, shape)), result in zip(OUTPUTS.items(), results, strict=True):
        add.named(name, result)
        declare(add.graph.message.output, name, dtype, shape)
    sizes = {key: getattr(model, key) for key in ("min_size", "base_size", "min_size_factors")}
    metadata = {
        "names": model.labels,
        "threshold": model.threshold,
        KEY: sizes | {"card": model.card},
    }
    return add.graph.serialised({key: json.dumps(value) for key, value in metadata.items()})


def _candidates(model: SingleStageDetector, images: Symbol, size: Symbol) -> Found:
    """Run a pass over the picture, and then over each third of it, while objects can be larger."""
    add, largest = size.add, float(model.largest * model.anchor)
    longer, shorter = (add(pick, size, keepdims=0) for pick in ("ReduceMax", "ReduceMin"))
    factor = add("Pow", longer * shorter / float(single_stage.USUAL_AREA), 0.25)
    scale = add(
        "Div", model.base_size / model.min_size, factor.clip(*map(float, model.min_size_factors))
    )
    later = single_stage.LATER_SMALLEST * largest

    def fits(scale: Symbol, smallest: float) -> Symbol:
        return shorter * scale >= single_stage.LEAST_SHOWN * max(smallest, model.base_size)

    def one_pass(
        images: Symbol, scale: Symbol, factor: Symbol, least: Symbol, *before: Symbol
    ) -> list[Any]:
        images, last = (
            _rescaled(images, factor),
            longer * scale <= single_stage.LAST_LARGEST * largest,
        )
        found = _decoded(model, images, least, add("Where", last, math.inf, largest))
        found = found._replace(boxes=found.boxes / scale)
        joined = (add("Concat", *pair, axis=0) for pair in zip(before, found, strict=True))
        scale = scale / float(single_stage.NEXT_PASS)
        return [
            ~last & fits(scale, later),
            images,
            scale,
            1 / single_stage.NEXT_PASS,
            later,
            *joined,
        ]

    floats = scale, scale, 0.0, np.zeros((0, 4)), np.zeros(0)
    state = [(images, "uint8"), *((x, "float32") for x in floats), (np.zeros(0, np.int64), "int64")]
    return Found(*add.loop(fits(scale, 0), state, one_pass)[-3:])


def _rescaled(images: Symbol, scale: Symbol) -> Symbol:
    """Halve it first, as `rescale` does."""
    add = scale.add

    def resized(images: Symbol, factor: Any) -> Symbol:
        scales = add("Where", np.array([False, True, True, False]), factor, 1.0)
        return add("Resize", images, "", scales, mode="linear")

    def halve(images: Symbol, scale: Symbol) -> list[Symbol]:
        return [scale < 0.25, resized(images, 0.5), scale * 2.0]

    return resized(*add.loop(scale < 0.5, [(images, "uint8"), (scale, "float32")], halve))


def _decoded(model: SingleStageDetector, images: Symbol, least: Symbol, most: Symbol) -> Found:
    """Run the network, and return the boxes whose longer side lies between `least` and `most`."""
    add, network = images.add, model.network
    extra = add("Mod", images.length(2) * -1, network.width_unit) * (np.arange(8) == 6).astype(
        np.int64
    )
    add.named("images", add("Pad", images, extra, np.uint8(MEAN)))
    necks = network.necks(add.graph)
    outputs = Symbol(add, network.outputs(add.graph, necks))
    levels = zip(necks, network.strides, strict=True)
    anchors = add("Concat", *(_anchors(model, Symbol(add, x), k) for x, k in levels), axis=0)
    offsets = add("Slice", outputs, [0], [4], [1]).clip(-LARGEST_OFFSET, LARGEST_OFFSET)
    centres = anchors.take([0, 1], 1) + offsets.take([0, 1], 1) * anchors.take([2], 1)
    sides = add("Exp", offsets.take([2, 3], 1)) * anchors.take([2], 1)
    longer = add("ReduceMax", sides, axes=[1])
    octaves = add("Log", longer / float(model.anchor)) / math.log(2)
    prior = add("Where", least > 0.0, *(_on_curve(octaves, curve) for curve in model.priors[::-1]))
    odds = add("Slice", outputs, [4], [4 + network.classes], [1]) + prior
    where = add(
        "NonZero", (odds > float(model.reject_below)) & (longer >= least) & (longer <= most)
    )
    boxes = add("Concat", centres - sides / 2.0, centres + sides / 2.0, axis=1).take(where.take(0))
    return Found(boxes, add("GatherND", odds, add("Transpose", where)), where.take(1))


def _anchors(model: SingleStageDetector, neck: Symbol, stride: int) -> Symbol:
    """Return the x, y and side of the anchor of each of a level's cells."""
    add, cols = neck.add, neck.length(2)
    cells = add("Range", 0, neck.length(1) * cols, 1).expanded(1)
    x, y = (each.astype("float32") for each in (add("Mod", cells, cols), cells / cols))
    side = model.anchor * stride / model.network.strides[0]
    return x * [float(stride), 0, 0] + y * [0, float(stride), 0] + [0, 0, float(side)]


def _on_curve(x: Symbol, curve: Array) -> Symbol:
    y: Symbol = x * 0.0 + curve[1, 0]
    for start, (run, rise) in zip(curve[0], np.diff(curve).T, strict=False):
        y += ((x - start) / run).clip(0.0, 1.0) * rise
    return y
