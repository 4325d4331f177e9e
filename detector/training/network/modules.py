"""The network in PyTorch, and its rounding to the bytes that a model holds."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from detector.core.arrays import Array
from detector.models.network.backbone import Conv
from detector.models.network.int8 import BOX, MEAN, SCORES, Int8Conv, Int8Network, Level
from detector.training.network.config import STRIDES, NetworkConfig

STEM_CHANNELS, STEM_SIDE = 32, 5
PIXEL_UNIT = 64  # pixels are divided by this, so that their spread is about 1
BOX_UNIT = 0.25  # the heads learn offsets in this unit
PRIOR_ODDS = -4.5  # of an object in a cell, before training
CLIPPED = 1e-5  # the share of a layer's outputs that may be over its largest byte
# Where the CPU has bfloat16 it is twice as fast. Elsewhere it is emulated, and far slower.
FAST_TYPE = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Unit(nn.Module):
    """A convolution, batch norm and a ReLU."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.02)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.norm(self.conv(x)), inplace=True)

    def folded(self, unit: float = 1.0) -> Conv:
        """Return it as one convolution, for inputs that are `unit` times as large."""
        norm = self.norm
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        weights = self.conv.weight * gain[:, None, None, None] / unit
        bias = norm.bias - norm.running_mean * gain
        return Conv(_array(weights), _array(bias), self.conv.stride[0])


class Network(nn.Module):
    """It computes what `Int8Network` does: mosaics -> (mosaics, cells, 4 + classes)."""

    def __init__(self, config: NetworkConfig, classes: int) -> None:
        super().__init__()
        widths, stem = config.widths, min(STEM_CHANNELS, config.channels)
        self.stages = [
            [Unit(before, width, stride=2), *(Unit(width, width) for _ in range(config.layers - 1))]
            for before, width in zip([stem, *widths], widths, strict=False)
        ]
        fine = (Unit(stem, stem) for _ in range(config.fine_layers))
        self.stages[0][:0] = Unit(3, stem, STEM_SIDE, STRIDES[0] // 2), *fine
        self.laterals = [Unit(a, b, 1) for a, b in zip(widths[1:], widths, strict=False)]
        self.necks = [Unit(width, width) for width in widths]
        self.heads = [nn.Linear(width, 4 + classes) for width in widths]
        self.units = [*(x for stage in self.stages for x in stage), *self.laterals, *self.necks]
        self._registered = nn.ModuleList([*self.units, *self.heads])
        self._units = torch.tensor([BOX_UNIT] * 4 + [1] * classes)
        for head in self.heads:
            nn.init.normal_(head.weight, std=0.02)
            head.bias.data[BOX], head.bias.data[SCORES] = 0, PRIOR_ODDS
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Array) -> Tensor:
        x, maps = torch.from_numpy(pixels).float().sub_(MEAN).div_(PIXEL_UNIT), []
        x = x.to(FAST_TYPE).permute(0, 3, 1, 2)
        with torch.autocast("cpu", enabled=torch.bfloat16 == FAST_TYPE):
            for stage in self.stages:
                for unit in stage:
                    x = unit(x)
                maps.append(x)
            features = [self.necks[-1](x)]
            for x, lateral, neck in list(zip(maps, self.laterals, self.necks, strict=False))[::-1]:
                coarser = functional.interpolate(lateral(features[0]), x.shape[2:])
                features.insert(0, neck(x + coarser))
        rows = (x.permute(0, 2, 3, 1).flatten(1, 2).float() for x in features)
        return (
            torch.cat([head(x) for head, x in zip(self.heads, rows, strict=True)], 1) * self._units
        )

    @torch.no_grad()
    def rounded(self, batches: Iterable[Array]) -> Int8Network:
        """Return the network in bytes. The mosaics show how large each layer's outputs get."""
        largest: dict[nn.Module, list[float]] = {unit: [] for unit in self.units}

        def note(unit: nn.Module, _: object, outputs: Tensor) -> None:
            top = outputs.permute(0, 2, 3, 1).flatten().topk(int(outputs.numel() * CLIPPED) + 1)
            largest[unit].append(float(top.values[-1]))

        hooks = [unit.register_forward_hook(note) for unit in self.eval().units]
        for pixels in batches:
            self(pixels)
        for hook in hooks:
            hook.remove()

        def in_bytes(unit: Unit) -> Int8Conv:
            layer = unit.folded(PIXEL_UNIT if unit is self.units[0] else 1)
            return Int8Conv.of(layer, max(largest[unit]))

        levels = zip(self.stages, [*self.laterals, None], self.necks, self.heads, strict=True)
        return Int8Network(
            tuple(
                Level(
                    tuple(map(in_bytes, stage)),
                    in_bytes(lateral) if lateral else None,
                    in_bytes(neck),
                    _array(head.weight.T * self._units),
                    _array(head.bias * self._units),
                )
                for stage, lateral, neck, head in levels
            )
        )


def _array(tensor: Tensor) -> Array:
    return np.array(tensor.detach().numpy(), order="C")
