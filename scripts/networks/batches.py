"""Which scenes each stage learns from."""

from typing import NamedTuple

import numpy as np
import torch

from detector.training.transfer.proposal_head import OWN_SIZES
from scripts.networks.scenes import Stager


class Batch(NamedTuple):
    """Scenes, with their objects padded to one number."""

    pixels: torch.Tensor
    boxes: torch.Tensor
    trust: torch.Tensor
    seen: torch.Tensor
    exhaustive: torch.Tensor

    @staticmethod
    def of(scenes):
        most = max(max(len(scene.boxes) for scene in scenes), 1)
        objects = np.tile(np.float32([-9e3, -9e3, -8e3, -8e3, 0, 0]), (len(scenes), most, 1))
        for rows, scene in zip(objects, scenes, strict=True):
            rows[: len(scene.boxes)] = np.column_stack([scene.boxes, scene.trust, scene.seen])
        objects = torch.from_numpy(objects)
        return Batch(
            torch.from_numpy(np.stack([scene.pixels for scene in scenes])),
            *(objects[..., :4], objects[..., 4], objects[..., 5]),
            torch.tensor([scene.exhaustive for scene in scenes]),
        )


class Sampler(Stager):
    def __init__(self, recipe, material, rng):
        super().__init__(recipe, material, rng)
        self._objects = [(p, box) for p in material.photos for box in p.boxes[p.trust > 0]]
        heights = np.array([box[3] - box[1] for _, box in self._objects])
        # A tiny object, enlarged, is only a blob.
        often = (heights / (1.5 * recipe.height)).clip(0, 1) ** 2
        often *= np.concatenate(
            [(p.often * p.trust**recipe.bodies)[p.trust > 0] for p in material.photos]
        )
        self._often = np.cumsum(often) / often.sum()

    def views(self, count):
        """For the first stage. Some batches are as small as a pyramid's last level."""
        size, spread = np.array(self.recipe.view), 0.42
        if self.rng.random() < 0.12:
            least = np.array([self.recipe.aspect, 1]) * self.recipe.height
            size = 16 * np.ceil(least * self.rng.uniform(1, 2.4, 2) / 16).astype(int)
            count, spread = 2 * count, 0.2
        return Batch.of([self._view(size, spread) for _ in range(count)])

    def _view(self, size, spread):
        rng, crowd = self.rng, None
        height = self.recipe.height * 2 ** rng.uniform(*OWN_SIZES)
        place, kind = size * (0.5 + rng.uniform(-spread, spread, 2)), rng.random()
        if kind < 0.7 and not self._crowd_now():
            photo, box = self._object()
            centre, scale = (box[:2] + box[2:]) / 2, height / (box[3] - box[1])
        else:
            photo, centre, scale = self._anywhere(size)
            crowd = (*place, height) if kind < 0.7 else None
        return self.scene(photo, centre, scale, size.tolist(), place, height, 1.6, crowd)

    def crops(self, count, mistakes):
        """For the RoI head: around objects, and around these (photo, box) mistakes."""
        return Batch.of([*map(self._crop, [None] * (count - len(mistakes)) + mistakes)])

    def _crop(self, mistake):
        rng, recipe, crowd = self.rng, self.recipe, None
        size = np.array(recipe.crop)
        height = size[1] / recipe.context
        noise = rng.normal(size=3) * (0.6 if mistake else 1 if rng.random() < 0.7 else 2.6)
        place = size / 2 + noise[:2] * height * (0.1 * recipe.aspect, 0.055)
        height *= np.exp(0.1 * noise[2])
        if mistake or not self._crowd_now():
            photo, box = mistake or self._object()
            centre, scale = (box[:2] + box[2:]) / 2, height / (box[3] - box[1])
        else:
            (photo, centre, scale), crowd = self._anywhere(size), (*place, height)
        coarsest = recipe.coarsest if scale < 1.5 else 1
        return self.scene(photo, centre, scale, recipe.crop, place, height, coarsest, crowd)

    def _crowd_now(self):
        return self.rng.random() < self.recipe.pasted

    def _object(self):
        return self._objects[np.searchsorted(self._often, self.rng.random())]

    def _anywhere(self, size):
        rng, photos = self.rng, self.material.photos
        while rng.random() > (photo := photos[rng.integers(len(photos))]).often ** 2:
            pass
        limits = np.array(photo.pixels.shape[1::-1])
        least = min((size / limits).max(), 1)
        scale = 1.3 * (least / 1.3) ** (rng.random() ** 1.5)
        reach = np.minimum(size / scale, limits) / 2
        return photo, rng.uniform(reach, limits - reach), scale
