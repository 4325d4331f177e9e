"""A pretrained detector that finds the people in training photos. No weight of it is bundled."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import AutoModelForObjectDetection

from detector.core import boxes as geometry
from detector.core.files import digest_of
from detector.media.images import read_image

DETR = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
STORE = Path("out/model-labels")
COCO_PERSON, LEAST_CHANCE = 1, 0.2
PIXELS = 200_000, 400_000  # a photo is resized to between these


@cache
def _model():
    model = AutoModelForObjectDetection.from_pretrained(DETR[0], revision=DETR[1]).eval()
    return model.to(torch.bfloat16, memory_format=torch.channels_last)


@torch.inference_mode()
def _people_in(pixels):
    size = np.array(pixels.shape[1::-1])
    shape = (size * (size.prod().clip(*PIXELS) / size.prod()) ** 0.5 / 32).round().astype(int) * 32
    scaled = cv2.resize(pixels, shape.tolist(), interpolation=cv2.INTER_AREA).astype("f") / 255
    scaled = (torch.tensor(scaled) - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    outputs = _model()(scaled[None].permute(0, 3, 1, 2).bfloat16())
    boxes = outputs.pred_boxes[0].float().numpy() * np.tile(size, 2)
    boxes = geometry.clip(geometry.around(boxes[:, :2], boxes[:, 2:]), *size)
    chances = outputs.logits[0].float().softmax(1)[:, COCO_PERSON].numpy()
    return np.column_stack([boxes, chances])[chances > LEAST_CHANCE]


def people_in(path):
    """Return the boxes around the visible parts of a photo's people, and their chances.

    They are kept for the next build.
    """
    stored = STORE / f"{digest_of(path)}.npy"
    if not stored.exists():
        STORE.mkdir(parents=True, exist_ok=True)
        np.save(stored, _people_in(read_image(path)))
    rows = np.load(stored)
    return rows[:, :4], rows[:, 4]
