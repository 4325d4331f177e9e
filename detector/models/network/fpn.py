"""The network of the single-stage detector: a feature pyramid (FPN).

Each level halves the map of the one before. Going back down, each adds what the coarser level has
seen, and gives every cell a box and a score for each class. `features` is the one description of
that path: the graphs that run a model and the passes that train it each supply their `Operators`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import cv2
import numpy as np

from detector.core.archive import require, require_weights
from detector.core.arrays import Array, Pixels
from detector.models.network.backbone import MAX_LAYERS, MAX_MEGABYTES, Conv
from detector.models.network.graph import Compiled, Graph, GraphOperators, Program

MEAN = 112  # the grey that lies outside a picture
BOX, SCORES = slice(0, 4), slice(4, None)
"""The columns of a cell's output: the offsets from its anchor, then each class's log odds."""


class Layer(Protocol):
    """A convolution, in floats or in bytes."""

    @property
    def weights(self) -> Array: ...
    @property
    def bias(self) -> Array: ...
    @property
    def stride(self) -> int: ...
    @property
    def skip(self) -> int: ...


L = TypeVar("L", bound=Layer)
M = TypeVar("M", bound=Layer)
In = TypeVar("In", bound=Layer, contravariant=True)
X = TypeVar("X")


class Operators(Protocol[In, X]):
    """The two things that a feature pyramid does to maps of the type `X`."""

    def conv(self, layer: In, x: X, residual: X | None) -> X: ...

    def plus_coarser(self, x: X, coarser: X) -> X:
        """Add a map of half the size, each entry of which is repeated two by two."""


@dataclass(frozen=True, eq=False)
class Level(Generic[L]):
    """One level of the feature pyramid."""

    stage: tuple[L, ...]
    """These layers make its map from that of the finer level, or from the picture."""
    lateral: L | None
    """It turns the coarser level's features into this map's channels. The coarsest has none."""
    neck: tuple[L, ...]
    """These make the level's features from the sum of those two."""
    head: Array
    """(features, outputs)."""
    head_bias: Array

    def __post_init__(self) -> None:
        require_weights(self.head, self.head_bias)
        require(self.head.shape == (len(self.neck[-1].bias), *self.head_bias.shape), "a head")
        require(self.stage and all(x.stride == 1 for x in self.layers[len(self.stage) :]), "necks")

    @property
    def layers(self) -> tuple[L, ...]:
        return (*self.stage, *self.neck, *filter(None, [self.lateral]))

    def with_layers(self, change: Callable[[L], M]) -> "Level[M]":
        """Return a copy in which `change` has replaced each layer."""
        stage, neck = tuple(map(change, self.stage)), tuple(map(change, self.neck))
        lateral = change(self.lateral) if self.lateral else None
        return Level(stage, lateral, neck, self.head.copy(), self.head_bias.copy())


def through(layers: Sequence[L], x: X, operators: Operators[L, X]) -> X:
    """Pass a map through one layer after another."""
    values = [x]
    for layer in layers:
        residual = values[-layer.skip] if layer.skip else None
        values.append(operators.conv(layer, values[-1], residual))
    return values[-1]


def features(levels: Sequence[Level[L]], finest: X, operators: Operators[L, X]) -> list[X]:
    """Return each level's features, given the map that the first level's stage has made."""
    maps = [finest]
    for level in levels[1:]:
        maps.append(through(level.stage, maps[-1], operators))
    necks = list[X]()
    for level, x in zip(levels[::-1], maps[::-1], strict=True):
        if level.lateral:
            x = operators.plus_coarser(x, through([level.lateral], necks[-1], operators))
        necks.append(through(level.neck, x, operators))
    return necks[::-1]


@dataclass(frozen=True, eq=False)
class FeaturePyramid(Compiled, ABC, Generic[L]):
    """It gives a picture's cells their outputs: by level from the finest, then by row."""

    levels: tuple[Level[L], ...]

    layer_type: ClassVar[type]

    def __post_init__(self) -> None:
        levels = self.levels
        require(all(isinstance(x, self.layer_type) for x in self.layers), "a layer's type")
        require(0 < len(self.layers) <= MAX_LAYERS and self.strides[-1] <= 128, "a network's depth")
        require(self.size <= MAX_MEGABYTES << 18, "a network has too many weights")
        require(self.strides == tuple(self.strides[0] << n for n in range(len(levels))), "strides")
        require({x.head.shape[1] for x in levels} == {4 + max(self.classes, 1)}, "heads' outputs")
        require(all(x.lateral for x in levels[:-1]) and not levels[-1].lateral, "lateral layers")
        features(levels, through(levels[0].stage, (3, 1), _Shapes()), _Shapes())

    @property
    def layers(self) -> list[L]:
        return [layer for level in self.levels for layer in level.layers]

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The pixels per cell on each level. Cell i is centred on pixel i * stride."""
        each = [math.prod(layer.stride for layer in level.stage) for level in self.levels]
        return tuple(math.prod(each[: n + 1]) for n in range(len(each)))

    @property
    def classes(self) -> int:
        return int(self.levels[0].head.shape[1]) - 4

    @property
    def size(self) -> int:
        """The number of its convolutions' weights."""
        return sum(layer.weights.size for layer in self.layers)

    @cached_property
    def reach(self) -> int:
        """No cell depends on a pixel that is farther from it than this."""
        reach, stride = 0, 1
        for level in self.levels:
            for layer in level.stage:
                reach += layer.weights.shape[2] // 2 * stride
                stride *= layer.stride
            sides = (layer.weights.shape[2] // 2 for layer in level.layers[len(level.stage) :])
            reach += (sum(sides) + bool(level.lateral)) * stride
        return reach

    def __call__(self, pixels: Pixels, threads: int = 1) -> Array:
        """Return (cells, 4 + classes) outputs."""
        if extra := -pixels.shape[1] % self.width_unit:
            wider = cv2.copyMakeBorder(
                pixels, 0, 0, 0, extra, cv2.BORDER_CONSTANT, None, (MEAN,) * 3
            )
            pixels = np.asarray(wider, np.uint8)
        return self._program(pixels[None], threads=threads)[0]

    @property
    def width_unit(self) -> int:
        """The graph takes only widths that are a multiple of this."""
        return 1

    @abstractmethod
    def necks(self, graph: Graph) -> list[str]:
        """Add the layers to a graph. Return each level's features, as (1, rows, cols, channels)."""

    @abstractmethod
    def in_floats(self) -> "FloatNetwork":
        """Return a copy that can be trained."""

    def with_scores(self, slope: float, offsets: Array | float) -> Self:
        """Return the network whose log odds are these times `slope`, plus each class's offset."""
        levels = []
        for level in self.levels:
            head, bias = level.head.copy(), level.head_bias.copy()
            head[:, SCORES] *= slope
            bias[SCORES] = bias[SCORES] * slope + offsets
            levels.append(replace(level, head=head, head_bias=bias))
        return replace(self, levels=tuple(levels))

    def outputs(self, graph: Graph, necks: Sequence[str]) -> str:
        """Add the heads to a graph, and return the (cells, 4 + classes) outputs."""
        rows = []
        for level, x in zip(self.levels, necks, strict=True):
            x = graph.add("Reshape", x, np.array([-1, len(level.head)]))
            rows.append(graph.add("Gemm", x, level.head, level.head_bias))
        return graph.add("Concat", *rows, axis=0)

    @cached_property
    def _program(self) -> Program:
        return (graph := Graph()).compile([self.outputs(graph, self.necks(graph))])


@dataclass(frozen=True, eq=False)
class FloatNetwork(FeaturePyramid[Conv]):
    """A feature pyramid in floats. Rounding would cost a pretrained network its accuracy."""

    mean: tuple[float, float, float] = (MEAN,) * 3
    """It is taken from each pixel."""
    name: str = ""
    """The pretrained network that it started from."""

    layer_type = Conv

    def __post_init__(self) -> None:
        super().__post_init__()
        require(np.isfinite(self.mean).all(), "a network's mean")
        require(all(layer.dilation == 1 for layer in self.layers), "a layer's dilation")

    def necks(self, graph: Graph) -> list[str]:
        operators = GraphOperators(graph)
        finest = through(self.levels[0].stage, graph.centred(self.mean), operators)
        return list(map(graph.channels_last, features(self.levels, finest, operators)))

    def in_floats(self) -> "FloatNetwork":
        def copied(layer: Conv) -> Conv:
            return replace(layer, weights=layer.weights.copy(), bias=layer.bias.copy())

        return replace(self, levels=tuple(level.with_layers(copied) for level in self.levels))


class _Shapes:
    """These operators check that the layers fit. A map is its channels and its stride."""

    def conv(self, layer: Any, x: tuple[int, int], residual: object) -> tuple[int, int]:
        outputs, inputs = layer.weights.shape[:2]
        require(inputs == x[0] or (inputs, outputs) == (1, x[0]), "layers' channels")
        require(residual in (None, shape := (outputs, x[1] * layer.stride)), "a skip")
        return shape

    def plus_coarser(self, x: tuple[int, int], coarser: tuple[int, int]) -> tuple[int, int]:
        require(x[0] == coarser[0], "a lateral layer")
        return x
