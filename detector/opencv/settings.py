"""OpenCV's HOG settings and weights, and the XML or YAML file that holds them."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import write_whole
from detector.core.parsing import read_text
from detector.features.dalal_triggs import BINS, DalalTriggs
from detector.learn.linear import Linear
from detector.learn.stage import WindowSize

Size = tuple[int, int]
SUFFIXES = (".xml", ".yml", ".yaml")
_REQUIRED = ("winSize", "blockSize", "blockStride", "cellSize")
_MOST_MARKUP = 500  # A real file has some 30 tags or keys, and OpenCV's parser recurses on each.


@dataclass
class HogSettings:
    """The attributes of `cv2.HOGDescriptor`, under its names and in its order."""

    winSize: Size = (64, 128)
    blockSize: Size = (16, 16)
    blockStride: Size = (8, 8)
    cellSize: Size = (8, 8)
    nbins: int = 9
    derivAperture: int = 1
    winSigma: float = -1.0
    histogramNormType: int = 0
    L2HysThreshold: float = 0.2
    gammaCorrection: bool = False
    nlevels: int = 64
    signedGradient: bool = False
    svmDetector: Array = field(default_factory=lambda: np.zeros(0, np.float32), repr=False)

    def getWinSigma(self) -> float:
        """Return the standard deviation in pixels of the Gaussian over a block."""
        return self.winSigma if self.winSigma > 0 else sum(self.blockSize) / 8

    def getDescriptorSize(self) -> int:
        """Return the number of features in one window."""
        rows, cols = self.window
        return rows * cols * DalalTriggs.channels

    def checkDetectorSize(self) -> bool:
        """Check that the weights are absent, or fit the window with or without a bias."""
        return len(self.svmDetector) in (0, self.getDescriptorSize(), self.getDescriptorSize() + 1)

    @property
    def window(self) -> WindowSize:
        """The window's rows and columns, in blocks."""
        return self.winSize[1] // self.cellSize[1] - 1, self.winSize[0] // self.cellSize[0] - 1

    def extractor(self) -> DalalTriggs:
        """Return our extractor for these settings, or raise if they are not supported."""
        cell = int(self.cellSize[0])
        shapes = [tuple(size) for size in (self.cellSize, self.blockStride, self.blockSize)]
        if (
            not 1 <= cell <= 64
            or shapes != [(cell, cell), (cell, cell), (2 * cell, 2 * cell)]
            or any(side % cell or not 2 <= side // cell <= 256 for side in self.winSize)
            or (self.nbins, bool(self.signedGradient)) != (BINS, False)
            or not self.L2HysThreshold > 0
        ):
            raise DetectError(
                "These HOG settings are not supported. They need square cells, blocks of 2x2 cells "
                "one cell apart, a window of whole cells, and 9 unsigned bins."
            )
        sigma = self.getWinSigma() / (2 * cell)
        return DalalTriggs(cell, bool(self.gammaCorrection), sigma, self.L2HysThreshold)

    def linear(self) -> Linear:
        """Return the SVM in our order. OpenCV's is by columns of blocks, with the bias last."""
        size, (rows, cols) = self.getDescriptorSize(), self.window
        values = self.svmDetector
        if not (len(values) and self.checkDetectorSize() and np.isfinite(values).all()):
            raise DetectError(
                f"A {self.winSize[0]}x{self.winSize[1]} window needs {size} finite weights "
                f"and a bias, and the SVM detector has {len(values)} values."
            )
        weights = values[:size].reshape(cols, rows, -1).transpose(1, 0, 2).ravel()
        return Linear(weights, float(values[size:].sum()))


def by_columns(weights: Array, window: WindowSize) -> Array:
    """Reorder a window's features or weights from our order to OpenCV's."""
    return weights.reshape(*window, -1).transpose(1, 0, 2).ravel()


_KEYS = {each.name: each.name for each in fields(HogSettings)} | {"svmDetector": "SVMDetector"}
"""The key in a file for each attribute."""
_NO_CASCADES = "Haar and LBP cascades cannot be converted"


def read_settings(path: Path, name: str = "") -> HogSettings:
    """Read the settings from the file's node `name`, which is by default its first."""
    text, values = "\n".join(read_text(path).strip().splitlines()) + "\n", {}
    try:
        if len(re.findall(r"[<\[{:]|-\s", text)) > _MOST_MARKUP:
            raise ValueError(f"it has too many tags or keys. {_NO_CASCADES}")
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        top = storage.getNode(name) if name else storage.getFirstTopLevelNode()
        for attribute, key in _KEYS.items():
            if top.isMap() and not (node := top.getNode(key)).empty():
                values[attribute] = _value(node, key, getattr(HogSettings(), attribute))
            elif key in _REQUIRED:
                raise ValueError(f"it has no {key}. {_NO_CASCADES}")
    except (cv2.error, SystemError, ValueError, OverflowError) as error:
        cause = re.sub(r"(?s).*'\((\d+)\): (.*)'.*", r"line \1: \2", str(error.__cause__ or error))
        raise DetectError(
            f"{path} is not a HOG detector as OpenCV's HOGDescriptor.save writes it: "
            f"{cause.strip().rstrip('.!')}."
        ) from error
    return HogSettings(**values)


def _value(node: cv2.FileNode, key: str, like: Any) -> Any:
    """Read a node as a value of the same type as `like`."""
    items = [node.at(n) for n in range(node.size())] if node.isSeq() else [node]
    if not all(item.isInt() or item.isReal() for item in items):
        raise ValueError(f"{key} must be plain numbers")
    numbers = [item.real() for item in items]
    if isinstance(like, np.ndarray):
        return np.array(numbers, np.float32)
    if len(numbers) != np.size(like):
        raise ValueError(f"{key} has {len(numbers)} numbers, not {np.size(like)}")
    return tuple(map(int, numbers)) if isinstance(like, tuple) else type(like)(numbers[0])


def write_settings(path: Path, settings: HogSettings, name: str = "") -> None:
    """Write the settings as the node `name`, in XML or YAML according to the suffix."""
    storage = cv2.FileStorage(path.suffix.lower(), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.startWriteStruct(name or "hog", cv2.FILE_NODE_MAP, "opencv-object-detector-hog")
    for attribute, key in _KEYS.items():
        value = settings.getWinSigma() if attribute == "winSigma" else getattr(settings, attribute)
        if not np.ndim(value):
            storage.write(key, float(value) if isinstance(value, float) else int(value))
        elif np.size(value):
            storage.startWriteStruct(key, cv2.FILE_NODE_SEQ | cv2.FILE_NODE_FLOW)
            for number in np.asarray(value).tolist():
                storage.write("", number)
            storage.endWriteStruct()
    storage.endWriteStruct()
    # OpenCV 4 reads YAML only under its own header, which OpenCV 5 no longer writes.
    write_whole(path, re.sub(r"\A%YAML.*", "%YAML:1.0", storage.releaseAndGetString()))
