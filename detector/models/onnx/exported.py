"""Runs an ONNX file that `detect convert` wrote. Its graph goes from an image to final boxes."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from detector.core import boxes as geometry
from detector.core.archive import require
from detector.core.arrays import Pixels
from detector.core.detections import Detections, as_label
from detector.core.errors import DetectError
from detector.features.pyramid import rescale
from detector.media.image_files import require_within_limit
from detector.models.base import Detector, SearchLimits
from detector.models.network.graph import Program
from detector.models.network.single_stage import SIZE_SLACK, default_min_size

KEY = "detect"  # of the metadata that only we read
INPUT = "image"
OUTPUTS: dict[str, tuple[str, tuple[int | str, ...]]] = {
    "boxes": ("float32", ("n", 4)),
    "scores": ("float32", ("n",)),
    "class_ids": ("int64", ("n",)),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ExportedDetector(Detector):
    """Its sizes are those of the `SingleStageDetector` that it was made from."""

    program: Program
    names: tuple[str, ...]
    base_size: float
    min_size_factors: tuple[float, float]

    @staticmethod
    def of(model: bytes, metadata: Mapping[str, str]) -> "ExportedDetector":
        """It raises any kind of error if the file is damaged."""
        own = json.loads(metadata[KEY])
        least, most = map(float, own["min_size_factors"])
        require(0.1 <= least <= most <= 100 and 4 <= own["base_size"] <= 512, "its sizes")
        return ExportedDetector(
            program=Program(model),
            names=tuple(map(as_label, json.loads(metadata["names"]))),
            threshold=float(metadata["threshold"]),
            min_size=float(own["min_size"]),
            base_size=float(own["base_size"]),
            min_size_factors=(least, most),
            card=dict(own["card"]),
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names

    def find(self, pixels: Pixels, limits: SearchLimits, threads: int) -> Detections:
        """The graph has no `min_size` to set, so the picture is resized until its own is that."""
        (height, width), scale = pixels.shape[:2], 1.0
        wanted = limits.min_size or self.min_size_in(width, height, limits.max_size)
        for _ in range(20):  # the graph's own changes with the picture's size, but more slowly
            scale = self.min_size_in(round(width * scale), round(height * scale)) / wanted
        for factor in scale, self.base_size / wanted:
            require_within_limit(
                width * factor, height * factor, "Upsampled for this --min-size, it"
            )
        try:
            boxes, scores, classes = self.program(rescale(pixels, scale), threads=threads)
            labels = np.array(self.names)[classes]
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise DetectError(f"The model failed: {str(error).splitlines()[0][:200]}") from error
        boxes = geometry.clip(boxes.astype(float) / scale, width, height)
        heights = geometry.sizes(boxes)[:, 1]
        fits = (SIZE_SLACK * (limits.min_size or 0) <= heights) & (heights <= limits.max_size)
        return Detections(boxes, scores.clip(0, 1), labels)[
            fits & limits.in_regions(boxes, heights)
        ]

    def min_size_in(self, width: int, height: int, max_size: float = math.inf) -> float:
        return default_min_size(self.min_size, self.min_size_factors, width * height, max_size)

    def upsampling(self, min_size: float | None = None) -> float:
        return self.base_size / (min_size or self.min_size)

    def design(self) -> list[str]:
        return ["Single-stage network, as one ONNX graph"]
