"""One step of training: mosaics go forwards, the slopes of the loss go back, and weights move."""

from collections.abc import Callable

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import ORIENTATIONS
from detector.core.parallel import Workers
from detector.models.network.backbone import Conv
from detector.models.network.fpn import BOX, SCORES, FloatNetwork, Level
from detector.training.network.activations import fold_batch_norm, moments, watch
from detector.training.network.descent import Gradient, Optimiser
from detector.training.network.losses import slopes_of
from detector.training.network.mosaics import Batch
from detector.training.network.passes import Passes
from detector.training.network.plan import SHARDS, Plan
from detector.training.network.starts import Start

BOX_UNIT = 0.25  # the heads learn offsets this many times as fast as log odds
DEPTHWISE_RATE, VARIANT_RATE = 0.5, 0.7  # of the usual rate
DECAY = 0.01  # with batch norm, weights that only grew would learn ever more slowly
WARM_UP = 20  # steps
HOLD = 1.1  # the pace is full until this times the share of the steps that are left is under 1
USUAL_STEPS = 3000  # a longer training takes smaller steps


class Learner:
    """A network, with the state of its optimisers. `pixels` are some mosaics."""

    def __init__(self, start: Start, passes: Passes, plan: Plan, pixels: Array) -> None:
        self._network, self._passes, self._plan = start.network, passes, plan
        self._heads = [_Head(level, start.head_rate) for level in start.network.levels]
        self._batch_norm, self._pixels, self._of_layer = start.batch_norm, pixels, {}
        for layer in passes.layers:
            dense = layer.weights.shape[1] > 1
            rate = start.rates[layer] * (1 if dense else DEPTHWISE_RATE)
            self._of_layer[layer] = Optimiser(
                layer.weights, layer.bias, rate, dense, DECAY * start.batch_norm
            )
        self._all = [*self._of_layer.values(), *(x for head in self._heads for x in head.parts)]
        self._all.sort(key=lambda each: -each.weights.size)  # so that threads end together

        def note_units(layer: Conv, _: Array, sums: Array) -> None:
            if layer in self._of_layer:
                self._of_layer[layer].units[:] = moments(sums)[1] + 1e-6

        if not start.batch_norm:
            watch(self._network, pixels, note_units)

    def state(self) -> dict[str, Array]:
        """Return all that changes in training, as arrays that share their memory with it."""
        arrays = (array for each in self._all for array in each.state())
        return {f"state{n}": array for n, array in enumerate(arrays)}

    def network(self) -> FloatNetwork:
        """Return a copy of the network as it is now."""
        network = self._network.in_floats()
        if self._batch_norm:
            fold_batch_norm(network, self._pixels)
        for level, head in zip(network.levels, self._heads, strict=True):
            level.head[:], level.head_bias[:] = head.for_orientation(0)
        return network

    def measure(self, pixels: Array) -> None:
        """Tell the optimisers what their layers' inputs are like by now."""
        network = self.network()
        optimisers = dict(
            zip(network.layers, map(self._of_layer.get, self._network.layers), strict=True)
        )

        def look(layer: Conv, x: Array, _: Array) -> None:
            if optimiser := optimisers[layer]:
                mean, spread = moments(x)
                optimiser.expect(mean * (not self._batch_norm), spread)

        for head, x in zip(self._heads, watch(network, pixels, look), strict=True):
            for part in head.parts:
                part.expect(*moments(x))

    def learn(self, step: int, draw: Callable[[int], Batch], workers: Workers) -> None:
        """Take the step with this number, from 0. `draw` gives the shard with a given number."""
        steps = self._plan.steps
        pace = min((step + 1) / WARM_UP, 1, HOLD * (1 - step / steps))
        pace *= min(USUAL_STEPS / steps, 1) ** 0.3
        shards = list(workers.map(lambda n: self._gradients(draw(n)), range(SHARDS)))

        waiting = iter(self._all)

        def descend(_: int) -> None:
            for each in waiting:
                each.descend([shard[each] for shard in shards], step, pace)

        list(workers.map(descend, range(workers.count)))

    def _gradients(self, batch: Batch) -> dict[Optimiser, Gradient]:
        maps, backward = self._passes.forward(batch.pixels)
        rows = [x.reshape(len(x), -1, x.shape[3]) for x in maps]
        heads = [head.for_orientation(batch.orientation) for head in self._heads]
        outputs = [x @ weights + bias for x, (weights, bias) in zip(rows, heads, strict=True)]
        slopes = slopes_of(np.concatenate(outputs, axis=1), batch, self._plan)
        by_level = np.split(slopes, np.cumsum([x.shape[1] for x in rows])[:-1], axis=1)
        gradients, back = dict[Optimiser, Gradient](), []
        for n, slope in enumerate(by_level):
            gradients |= self._heads[n].gradients(rows[n], slope, batch.orientation)
            back.append((slope @ heads[n][0].T).reshape(maps[n].shape))
        return gradients | {self._of_layer[layer]: x for layer, x in backward(back).items()}


class _Head:
    """A level's last layer, which is trained as the sum of three parts.

    One is its own. One is shared by all classes, so that a rare class learns from the others what
    an object is. One is for the mosaics' orientation, so that turned photos can teach the layers
    before it even where classes differ only by their direction.
    """

    def __init__(self, level: Level[Conv], rate: float) -> None:
        inputs, outputs = level.head.shape

        def blank(count: int, rate: float) -> Optimiser:
            weights = np.zeros((count, inputs), np.float32)
            return Optimiser(weights, np.zeros(count, np.float32), rate, False)

        own = Optimiser(level.head.T.copy(), level.head_bias.copy(), rate, False)
        variants = blank(len(ORIENTATIONS) * outputs, rate * VARIANT_RATE)
        own.units[BOX] = variants.units.reshape(-1, outputs)[:, BOX] = BOX_UNIT
        self.parts, self._outputs = (own, blank(1, rate), variants), outputs

    def for_orientation(self, orientation: int) -> tuple[Array, Array]:
        """Return the (features, outputs) weights, and the bias."""
        (own, shared, variants), rows = self.parts, self._rows(orientation)
        weights, bias = own.weights + variants.weights[rows], own.bias + variants.bias[rows]
        weights[SCORES] += shared.weights
        bias[SCORES] += shared.bias
        return weights.T, bias

    def gradients(self, x: Array, slope: Array, orientation: int) -> dict[Optimiser, Gradient]:
        own, shared, variants = self.parts
        weights, bias = (slope.mT @ x).sum(axis=0), slope.sum(axis=(0, 1))
        spread = np.zeros_like(variants.weights), np.zeros_like(variants.bias)
        spread[0][self._rows(orientation)], spread[1][self._rows(orientation)] = weights, bias
        summed = weights[SCORES].sum(axis=0, keepdims=True), bias[SCORES].sum(keepdims=True)
        return {own: (weights, bias), shared: summed, variants: spread}

    def _rows(self, orientation: int) -> slice:
        return slice(orientation * self._outputs, (orientation + 1) * self._outputs)
