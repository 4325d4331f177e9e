"""The networks that training starts from: a pretrained backbone, a model, or random weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detector.core.arrays import Array
from detector.models.network.backbone import Backbone, Conv
from detector.models.network.fpn import BOX, SCORES, FloatNetwork, Level
from detector.models.network.single_stage import SingleStageDetector
from detector.training.network.activations import moments, watch
from detector.training.network.config import ScratchConfig
from detector.training.network.plan import STRIDES, Plan

PRIOR_ODDS = -4.5  # of an object in a cell, before training
NECKS = (128, 96), (192, 128), (384, 192)  # the channels of each level's two pointwise layers
FROZEN = 2  # first layers of a trained network: they are slow to train, and suit any picture
STEM_CHANNELS, STEM_SIDE = 32, 5

# Rates of learning, as shares of the spread of a layer's outputs.
NEW_RATE, PRETRAINED_RATE, HEAD_RATE = 0.025, 0.004, 0.015
ADAPTING_RATE = 0.003
SCRATCH_RATE = 0.07


class Start(NamedTuple):
    """A network to train in place, and how fast its parts are to learn."""

    network: FloatNetwork
    rates: dict[Conv, float]
    """A layer that has none is not trained."""
    head_rate: float
    batch_norm: bool = False
    """In training, each layer's sums are standardised over the shard, before its bias is added."""


def on_backbone(backbone: Backbone, plan: Plan, pixels: Array, rng: np.random.Generator) -> Start:
    """Put new necks and heads on the backbone's maps. `pixels` are some mosaics."""
    ends, levels, coarser = [0, *backbone.outputs], list[Level[Conv]](), 0
    for n, (wide, last) in reversed(list(enumerate(NECKS))):
        own = backbone.taps[n].channels
        neck = (
            *(_depthwise(own, 5, False, rng), _dense(own, wide, 1, rng)),
            *(_depthwise(wide, 3, True, rng), _dense(wide, last, 1, rng)),
        )
        lateral = replace(_dense(coarser, own, 1, rng), relu=False) if coarser else None
        stage = backbone.layers[ends[n] : ends[n + 1]]
        levels.insert(0, Level(stage, lateral, neck, *_head(last, len(plan.labels), rng)))
        coarser = last
    network = FloatNetwork(tuple(levels), backbone.mean, backbone.name).in_floats()
    new = [layer for level in network.levels for layer in level.layers[len(level.stage) :]]
    _standardise(network, new, pixels)
    slow = PRETRAINED_RATE * (1 - plan.caution)
    rates = {x: NEW_RATE if x in new else slow for x in network.layers[FROZEN:]}
    return Start(network, rates, HEAD_RATE)


def from_model(model: SingleStageDetector, labels: Sequence[str]) -> Start:
    """A class that the model lacks starts as a doubtful mean of those that it has."""
    network, levels = model.network.in_floats(), []
    for level in network.levels:
        rows = np.vstack([level.head, level.head_bias])
        unknown = rows[:, SCORES].mean(axis=1)
        unknown[-1] -= np.log(len(labels))
        known = dict(zip(model.labels, rows[:, SCORES].T, strict=True))
        rows = np.column_stack([rows[:, BOX], *(known.get(label, unknown) for label in labels)])
        levels.append(replace(level, head=rows[:-1].copy(), head_bias=rows[-1].copy()))
    network = replace(network, levels=tuple(levels))
    trained = network.layers[FROZEN:]
    if set(labels) <= set(model.labels):
        return Start(network, dict.fromkeys(trained, ADAPTING_RATE), ADAPTING_RATE)
    staged = {layer for level in levels for layer in level.stage}
    rates = {x: PRETRAINED_RATE if x in staged else NEW_RATE / 2 for x in trained}
    return Start(network, rates, HEAD_RATE)


def from_scratch(
    config: ScratchConfig, classes: int, pixels: Array, rng: np.random.Generator
) -> Start:
    """All its layers are dense and end in a ReLU, so that it can be rounded to bytes."""
    unit = 16 if config.channels >= 16 else 8  # CPUs are fastest on multiples of 16 channels
    widths = [
        unit * round(config.channels * config.widening**n / unit) for n in range(len(STRIDES))
    ]
    before, levels = min(STEM_CHANNELS, config.channels), []
    stage = [_dense(3, before, STEM_SIDE, rng, STRIDES[0] // 2)]
    stage += [_dense(before, before, 3, rng) for _ in range(config.fine_layers)]
    for width, coarser in zip(widths, [*widths[1:], 0], strict=True):
        stage += [_dense(before, width, 3, rng, 2)]
        stage += [_dense(width, width, 3, rng) for _ in range(config.layers - 1)]
        lateral = _dense(coarser, width, 1, rng) if coarser else None
        neck = (_dense(width, width, 3, rng),)
        levels.append(Level(tuple(stage), lateral, neck, *_head(width, classes, rng)))
        before, stage = width, []
    network = FloatNetwork(tuple(levels))
    _standardise(network, network.layers, pixels)
    for layer in network.layers:
        layer.bias[:] = 0
    return Start(network, dict.fromkeys(network.layers, SCRATCH_RATE), HEAD_RATE, batch_norm=True)


def _standardise(network: FloatNetwork, layers: list[Conv], pixels: Array) -> None:
    """Scale these layers so that their sums have a mean of 0 and a spread near 1 (LSUV)."""

    def look(layer: Conv, _: Array, sums: Array) -> None:
        if layer in layers:
            mean, spread = moments(sums)
            spread += 0.3 * spread.mean() + 1e-3
            layer.weights[:] /= spread[:, None, None, None]
            layer.bias[:] = -mean / spread
            sums[:] = (sums - mean[:, None, None]) / spread[:, None, None]

    watch(network, pixels, look)


def _dense(inputs: int, outputs: int, side: int, rng: np.random.Generator, stride: int = 1) -> Conv:
    weights = rng.uniform(-1, 1, (outputs, inputs, side, side)) / side / inputs**0.5
    return Conv(weights.astype(np.float32), np.zeros(outputs, np.float32), stride)


def _depthwise(channels: int, side: int, relu: bool, rng: np.random.Generator) -> Conv:
    weights = rng.normal(0, 0.7 / side, (channels, 1, side, side))
    weights[:, :, side // 2, side // 2] = 1
    return Conv(weights.astype(np.float32), np.zeros(channels, np.float32), relu=relu)


def _head(inputs: int, classes: int, rng: np.random.Generator) -> tuple[Array, Array]:
    bias = np.array([0] * 4 + [PRIOR_ODDS - np.log(classes)] * classes, np.float32)
    return rng.normal(0, 0.01, (inputs, 4 + classes)).astype(np.float32), bias
