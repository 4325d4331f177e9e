"""The two networks in PyTorch, and the same as the arrays that a model holds."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from detector.learn.perceptron import CLASSES, OBJECT, Perceptron
from detector.models.network.backbone import Backbone, Conv
from scripts.networks.scenes import MEAN

NAME = "a small network"
PIXEL_UNIT = 64
# Each layer's channels, side, stride, and the layers that its skip connection spans.
PROPOSAL = (32, 5, 4, 0), (48, 3, 2, 0), (48, 3, 1, 0), (48, 3, 1, 2), (64, 3, 2, 0), (64, 3, 1, 0)
PROPOSAL_MAPS, PROPOSAL_UNITS = (4, 6), 32
ROI = (
    *((16, 3, 2, 0), (32, 3, 2, 0), (32, 3, 1, 0), (32, 3, 1, 2)),
    *((64, 3, 2, 0), (64, 3, 1, 0), (64, 3, 1, 2), (96, 3, 2, 0)),
)
ROI_UNITS = 128


def _array(tensor):
    return np.ascontiguousarray(tensor.detach().numpy())


def _folded(weights, norm):
    """The weights and bias of a layer with the batch norm after it. Outputs come first."""
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    gains = gain.reshape(-1, *[1] * (weights.ndim - 1))
    return _array(weights * gains), _array(norm.bias - norm.running_mean * gain)


class Trunk(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers, inputs = layers, [3, *(layer[0] for layer in layers)]
        self.convs = nn.ModuleList(
            nn.Conv2d(before, channels, side, stride, side // 2, bias=False)
            for before, (channels, side, stride, _) in zip(inputs, layers, strict=False)
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(channels, momentum=0.02) for channels in inputs[1:]
        )

    def forward(self, pixels):
        values = [(pixels.permute(0, 3, 1, 2) - MEAN[0]) / PIXEL_UNIT]
        for conv, norm, (*_, skip) in zip(self.convs, self.norms, self.layers, strict=True):
            x = norm(conv(values[-1]))
            values.append((x + values[-skip] if skip else x).relu_())
        return values

    def network(self, outputs):
        layers = []
        for conv, norm, (*_, stride, skip) in zip(self.convs, self.norms, self.layers, strict=True):
            weights = conv.weight if layers else conv.weight / PIXEL_UNIT
            layers.append(Conv(*_folded(weights, norm), stride, skip=skip))
        return Backbone(tuple(layers), outputs, MEAN, NAME)


def _output(units, prior):
    layer = nn.Linear(units, CLASSES.start)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    layer.bias.data[OBJECT] = prior
    return layer


def _perceptron(hidden, norm, output, classes):
    hidden, hidden_bias = _folded(hidden, norm)
    weights = np.pad(_array(output.weight.T), ((0, 0), (0, classes)))
    bias, variants = np.pad(_array(output.bias), (0, classes)), np.zeros((0, *weights.shape), "f")
    return Perceptron(np.ascontiguousarray(hidden.T), hidden_bias, weights, bias, variants)


class ProposalModule(nn.Module):
    """The first stage, as `DenseFeatures` computes it: scenes -> (n, cells, outputs)."""

    def __init__(self):
        super().__init__()
        self.trunk = Trunk(PROPOSAL)
        self.convs = nn.ModuleList(
            nn.Conv2d(PROPOSAL[n - 1][0], PROPOSAL_UNITS, 3, padding=1, bias=False)
            for n in PROPOSAL_MAPS
        )
        self.norm = nn.BatchNorm2d(PROPOSAL_UNITS, momentum=0.02)
        self.output = _output(PROPOSAL_UNITS, -4)

    def forward(self, pixels):
        maps = self.trunk(pixels)
        fine, coarse = (conv(maps[n]) for conv, n in zip(self.convs, PROPOSAL_MAPS, strict=True))
        rows, cols = fine.shape[2:]
        coarse = functional.pad(coarse, (0, 1, 0, 1), "replicate")
        coarse = functional.interpolate(coarse, (rows + 1, cols + 1), None, "bilinear", True)
        units = self.norm(fine + coarse[:, :, :rows, :cols]).relu_()
        return self.output(units.permute(0, 2, 3, 1).flatten(1, 2))

    def exported(self):
        hidden = torch.cat([conv.weight.permute(0, 2, 3, 1).flatten(1) for conv in self.convs], 1)
        return self.trunk.network(PROPOSAL_MAPS), _perceptron(hidden, self.norm, self.output, 0)


class RoiModule(nn.Module):
    """The RoI head: crops -> (n, 1, outputs)."""

    def __init__(self, width, height):
        super().__init__()
        self.trunk = Trunk(ROI)
        self.hidden = nn.Linear(ROI[-1][0] * (width // 16) * (height // 16), ROI_UNITS, False)
        self.norm = nn.BatchNorm1d(ROI_UNITS, momentum=0.02)
        self.output = _output(ROI_UNITS, -1)

    def forward(self, pixels):
        features = functional.dropout(self.trunk(pixels)[-1].flatten(1), 0.1, self.training)
        return self.output(self.norm(self.hidden(features)).relu_())[:, None]

    def exported(self):
        head = _perceptron(self.hidden.weight, self.norm, self.output, 1)
        return self.trunk.network((len(ROI),)), head
