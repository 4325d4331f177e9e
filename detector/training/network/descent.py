"""The losses, and the optimiser: Muon (Jordan and others, 2024) for filters, Adam for the rest."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detector.core.arrays import Array
from detector.models.network.cells import LARGEST_OFFSET
from detector.models.network.int8 import BOX, SCORES, Int8Network
from detector.training.network.assignment import anchors_of, assign
from detector.training.network.config import NetworkConfig
from detector.training.network.modules import FAST_TYPE, Network
from detector.training.network.mosaics import Batch

RATE, ADAM_RATE, DECAY = 0.012, 0.004, 0.06  # for a training of `USUAL_STEPS`
USUAL_STEPS = 3000  # a longer training takes smaller steps
MOMENTUM, ADAM_MEMORY = 0.92, 0.99
WARM_UP = 60  # steps
BOX_WEIGHT = 2.5


class Learner:
    """A network, with the state of its optimiser."""

    def __init__(self, config: NetworkConfig, classes: int, seed: int) -> None:
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self._network, self._config = Network(config, classes), config
        self._weights = list(self._network.parameters())
        self._momenta, self._squares = ([torch.zeros_like(w) for w in self._weights] for _ in "ms")

    def state(self) -> dict[str, Array]:
        """Return all that changes in training, as arrays that share their memory with it."""
        tensors = *self._network.state_dict().values(), *self._momenta, *self._squares
        return {f"state{n}": tensor.numpy() for n, tensor in enumerate(tensors)}

    def rounded(self, batches: Iterable[Batch]) -> Int8Network:
        return self._network.rounded(batch.pixels for batch in batches)

    def learn(self, step: int, batch: Batch) -> tuple[float, float]:
        """Take the step with this number, from 0. Return the losses of scores and of boxes."""
        self._network.train().zero_grad()
        scores, boxes = losses(self._network(batch.pixels), batch, self._config)
        torch.autograd.backward(scores + BOX_WEIGHT * boxes)
        steps = self._config.steps
        pace = min((step + 1) / WARM_UP, 1, 1.3 * (1 - step / steps))
        self._descend(step, pace * min(USUAL_STEPS / steps, 1) ** 0.3)
        return scores.item(), boxes.item()

    @torch.no_grad()
    def _descend(self, step: int, pace: float) -> None:
        for weights, momentum, square in zip(
            self._weights, self._momenta, self._squares, strict=True
        ):
            slope = weights.grad
            assert slope is not None
            momentum.lerp_(slope, 1 - MOMENTUM)
            if weights.ndim == 4:
                ahead = slope.lerp(momentum, MOMENTUM).permute(0, 2, 3, 1)
                move = _orthogonal(ahead.flatten(1))
                length = 0.2 * max(move.shape) ** 0.5  # as long as Adam's steps
                weights.mul_(1 - RATE * pace * DECAY)
                weights.permute(0, 2, 3, 1).sub_(move.view(ahead.shape), alpha=RATE * pace * length)
            else:
                square.lerp_(slope * slope, 1 - ADAM_MEMORY)
                unbias = (1 - ADAM_MEMORY ** (step + 1)) ** 0.5 / (1 - MOMENTUM ** (step + 1))
                weights.addcdiv_(momentum, square.sqrt() + 1e-8, value=-ADAM_RATE * pace * unbias)


def losses(outputs: Tensor, batch: Batch, config: NetworkConfig) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy of the scores, and the generalised IoU loss of the boxes."""
    targets = assign(outputs.detach().numpy(), batch, config)
    wanted, odds = torch.from_numpy(targets.scores), outputs[..., SCORES]
    errors = functional.binary_cross_entropy_with_logits(odds, wanted, reduction="none")
    mosaics, cells = (targets.owners >= 0).nonzero()
    anchors = anchors_of(cells, config)
    boxes = batch.boxes[targets.owners[mosaics, cells]]
    truth = torch.from_numpy((boxes - np.tile(anchors[:, :2], 2)) / anchors[:, 2:]).float()
    offsets = outputs[mosaics, cells, BOX]
    halves = offsets[:, 2:].clamp(max=LARGEST_OFFSET).exp() / 2
    misfits = 1 - _generalised_iou(offsets[:, :2] - halves, offsets[:, :2] + halves, truth)
    count = max(len(cells), config.batch)
    return (errors.sum(2) * torch.from_numpy(targets.weights)).sum() / count, misfits.sum() / count


def _generalised_iou(low: Tensor, high: Tensor, truth: Tensor) -> Tensor:
    start, end = truth[:, :2], truth[:, 2:]
    shared = _area((high.minimum(end) - low.maximum(start)).clamp(min=0))
    union = _area(high - low) + _area(end - start) - shared
    return shared / union - 1 + union / _area(high.maximum(end) - low.minimum(start))


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1 by Newton-Schulz steps. PyTorch's Muon takes no filters."""
    x = torch.div(matrix, torch.linalg.norm(matrix) + 1e-9).to(FAST_TYPE)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
