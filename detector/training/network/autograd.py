"""Backpropagation by PyTorch, for layers of any kind and for GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detector.core.arrays import Array
from detector.models.network.backbone import Conv
from detector.models.network.fpn import features, through
from detector.training.network.passes import Backward, Gradients
from detector.training.network.starts import Start


def best_device() -> torch.device:
    """Return a GPU if PyTorch can use one, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def name_of(device: torch.device) -> str:
    if device.type == "cuda":
        return f"the GPU ({torch.cuda.get_device_name(device)})"
    return "the CPU" if device.type == "cpu" else "the GPU"


@contextmanager
def one_thread() -> Iterator[None]:
    """Each shard has a thread already. More would change the model, and gain little."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Autograd:
    """These `Passes` give each level's features, or with `first_stage` only that stage's map."""

    def __init__(self, start: Start, device: torch.device, first_stage: bool = False) -> None:
        network, self._device, self._first_stage = start.network, device, first_stage
        self._levels, self._batch_norm = network.levels, start.batch_norm
        self._used = network.levels[0].stage if first_stage else network.layers
        self.layers = [layer for layer in self._used if layer in start.rates]
        self._mean = torch.tensor(network.mean, device=device)
        # Where the CPU has bfloat16 it is twice as fast. Elsewhere it is emulated, and far slower.
        halved = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self.dtype = torch.bfloat16 if halved else torch.float32

    def forward(self, pixels: Array) -> tuple[list[Array], Backward]:
        tensors = _Tensors(self._used, self._device, self.dtype, self._batch_norm)
        tensors.require_gradients(self.layers)
        x = torch.from_numpy(pixels).to(self._device).sub(self._mean).to(self.dtype)
        x = through(self._levels[0].stage, x.permute(0, 3, 1, 2), tensors)
        maps = [x] if self._first_stage else features(self._levels, x, tensors)
        maps = [x.permute(0, 2, 3, 1).float() for x in maps]

        def backward(slopes: list[Array]) -> Gradients:
            given = [torch.from_numpy(slope).to(self._device) for slope in slopes]
            return tensors.gradients(self.layers, maps, given)

        return [np.ascontiguousarray(x.detach().cpu().numpy()) for x in maps], backward


class _Tensors:
    """These are `Operators`. All weights cross to the device as one array, and so come back."""

    def __init__(
        self, layers: Sequence[Conv], device: torch.device, dtype: torch.dtype, batch_norm: bool
    ) -> None:
        self._batch_norm = batch_norm
        arrays = [array for layer in layers for array in (layer.weights, layer.bias)]
        joined = torch.from_numpy(np.concatenate(arrays, axis=None)).to(device, dtype)
        parts = torch.split(joined, [array.size for array in arrays])
        leaves = [part.view(x.shape).detach() for part, x in zip(parts, arrays, strict=True)]
        self._of = {layer: leaves[2 * n : 2 * n + 2] for n, layer in enumerate(layers)}

    def require_gradients(self, layers: Sequence[Conv]) -> None:
        for leaf in (leaf for layer in layers for leaf in self._of[layer]):
            leaf.requires_grad_()

    def conv(self, layer: Conv, x: Tensor, residual: Tensor | None) -> Tensor:
        (outputs, inputs, side, _), (weights, bias) = layer.weights.shape, self._of[layer]
        groups = outputs if inputs == 1 else 1
        if self._batch_norm:
            x = functional.conv2d(x, weights, None, layer.stride, side // 2, groups=groups)
            shift = bias.float()
            x = functional.batch_norm(x, None, None, torch.ones_like(shift), shift, training=True)
        else:
            x = functional.conv2d(x, weights, bias, layer.stride, side // 2, groups=groups)
        x = x if residual is None else x + residual
        return x.relu_() if layer.relu else x

    def plus_coarser(self, x: Tensor, coarser: Tensor) -> Tensor:
        doubled: Tensor = functional.interpolate(coarser, scale_factor=2)
        return x + doubled[:, :, : x.shape[2], : x.shape[3]]

    def gradients(
        self, layers: Sequence[Conv], maps: list[Tensor], slopes: list[Tensor]
    ) -> Gradients:
        found = torch.autograd.grad(maps, [x for layer in layers for x in self._of[layer]], slopes)
        joined = torch.cat([each.flatten() for each in found]).float().cpu().numpy()
        parts = np.split(joined, np.cumsum([each.numel() for each in found]))
        return {
            layer: (parts[2 * n].reshape(layer.weights.shape), parts[2 * n + 1])
            for n, layer in enumerate(layers)
        }
