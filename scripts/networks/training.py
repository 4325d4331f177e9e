"""The method: a first stage on whole scenes, then an RoI head on objects and its mistakes."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from detector.core import boxes as geometry
from detector.core.progress import log, progress
from detector.metrics.protocols import score_label
from detector.models.base import SearchLimits
from detector.models.network.detector import TwoStageDetector
from detector.models.network.roi_head import RoiFeatures, RoiHead
from detector.training.calibration import figures_of, fit_correction
from detector.training.method import Config
from scripts import sets
from scripts.networks.batches import Sampler
from scripts.networks.descent import descend
from scripts.networks.losses import proposal_loss, roi_loss
from scripts.networks.modules import ProposalModule, RoiModule

VIEWS, CROPS, MISTAKES = 24, 64, 32  # in a batch; the last are among the crops
SKIPPED_ODDS = -3.5
FROM_A_PHOTO = 40
EASY = 0.008  # how often a mistake that is no longer made is drawn, against one that is


def train_proposal_network(recipe, material, seed):
    torch.manual_seed(seed)
    module, sampler = ProposalModule(), Sampler(recipe, material, np.random.default_rng([seed, 0]))

    def losses():
        batch = sampler.views(VIEWS)
        return proposal_loss(module(batch.pixels), batch, recipe)

    descend(module, recipe.steps[0], losses)
    return replace(recipe.plan.first_stage(*module.exported(), Config(vote=1)), amodal=True)


def mistakes_of(first, recipe, material, rng):
    """Its best boxes that are on no object, each with its photo; and their chances."""
    mistakes, odds = [], []
    for photo in progress(material.photos, "Mining"):
        limits = SearchLimits(recipe.height * 2 ** rng.uniform(-0.5, 0.5))
        found = first.propose(photo.pixels, limits)
        on_object = (geometry.iou(found.boxes, photo.boxes) > 0.5).any(axis=1)
        found = found[~on_object][: int(FROM_A_PHOTO * photo.often)]
        mistakes += [(photo, box) for box in found.boxes]
        odds += found.scores.tolist()
    log.info("%d mistakes to learn from", len(mistakes))
    return mistakes, np.exp(odds).clip(0, 0.3)


def train_roi_head(first, recipe, material, seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng([seed, 1])
    module, sampler = RoiModule(*recipe.crop), Sampler(recipe, material, rng)
    mistakes, hardness = mistakes_of(first, recipe, material, rng)

    def losses():
        ends = np.cumsum(hardness + EASY)
        rows = np.searchsorted(ends, rng.random(MISTAKES) * ends[-1])
        batch = sampler.crops(CROPS, [mistakes[row] for row in rows])
        *parts, errors = roi_loss(module(batch.pixels), batch, recipe)
        hardness[rows] = (hardness[rows] + errors[-MISTAKES:].clip(0, 0.6) ** 1.5) / 2
        return parts

    descend(module, recipe.steps[1], losses)
    network, head = module.exported()
    features = RoiFeatures(network, *recipe.crop, recipe.context, (1,), squeeze=False)
    return RoiHead(features, head, (recipe.label,))


def combined(first, head, recipe, material):
    """With the recipe's settings, and scores that are true chances on the held-out photos."""
    scan, blend = recipe.scan, (1 - recipe.scan.share, recipe.scan.share, 0.0)
    head = replace(head, reject_below=scan.reject_below[1], blend=blend)
    head = replace(head, skipped_odds=SKIPPED_ODDS, size_penalty=scan.size_penalty)
    model = TwoStageDetector(
        replace(first.proposals, reject_below=scan.reject_below[0]),
        replace(first.nms, soft=scan.soft, iou=scan.iou, overlap=scan.overlap),
        amodal=True,
        min_size_factors=tuple(size / recipe.min_size for size in scan.min_sizes) or (1.0, 1.0),
        roi_head=head,
        min_size=recipe.min_size,
    )
    samples = [
        sets.labelled(geometry.clip(p.boxes, *p.pixels.shape[1::-1]), recipe.label, p.trust == 0)
        for p in material.held_out
    ]
    found = [model.detect(photo.pixels, 0) for photo in material.held_out]
    scores = [score_label(samples, found, recipe.label)]
    slope, offset = fit_correction(scores, samples)
    head = replace(
        head,
        blend=(slope * blend[0], slope * blend[1], offset),
        size_penalty=(scan.size_penalty[0], slope * scan.size_penalty[1]),
    )
    card = {
        "images": len(material.photos),
        "objects": sum(np.count_nonzero(photo.trust) for photo in material.photos),
        "held_out": figures_of(scores),
    }
    return replace(model, roi_head=head, card=card)


def train(recipe, seed=0):
    """On one core: a second does little for such small layers."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    material = recipe.material()
    first = train_proposal_network(recipe, material, seed)
    return combined(first, train_roi_head(first, recipe, material, seed), recipe, material)
