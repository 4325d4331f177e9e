"""What each stage is asked for: a box, and a score that says how well that box will fit."""

import numpy as np
import torch
from torch.nn import functional

from detector.learn.perceptron import BOX, BOX_UNIT, OBJECT
from detector.training.transfer.plan import TYPICAL
from detector.training.transfer.proposal_head import NEAR_SIZES, OWN_SIZES

CENTRE = 0.25, 0.12  # of an object's width and height: the cells that answer for it
MINING_CUTOFF = (
    0.7  # where labels are incomplete, background that scores higher is likely an object
)


def _sizes(boxes):
    return boxes[..., 2:] - boxes[..., :2]


def _centres(boxes):
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def _shared(a, b):
    """Of (n, i, 4) and (n, j, 4) boxes: (n, i, j) IoU, and the shares of each in the other."""
    a, b = a[:, :, None], b[:, None]
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    both, first, second = sides.clamp(0).prod(-1), _sizes(a).prod(-1), _sizes(b).prod(-1)
    return both / (first + second - both), both / first, both / second


def _ramp(values, low, high):
    return ((values - low) / (high - low)).clamp(0, 1)


def _loss(outputs, anchors, batch, recipe, owner, claim, unsure, focus):
    """`owner` is each anchor's object, and `claim` how far it answers for it. No score is asked
    of a box on an `unsure` object. Returns the sums for scores and boxes, and each error."""
    moves, odds = outputs[..., BOX] * BOX_UNIT, outputs[..., OBJECT]
    with torch.no_grad():
        centres = _centres(anchors) + moves[..., :2] * _sizes(anchors)
        halves = _sizes(anchors) * moves[..., 2:].clamp(-2, 2).exp() / 2
        iou, inside, around = _shared(
            torch.cat([centres - halves, centres + halves], -1), batch.boxes
        )
        trust, seen = batch.trust.gather(1, owner), batch.seen.gather(1, owner)
        fit = _ramp(iou.gather(2, owner[..., None])[..., 0], 0.35, 0.75)
        hidden, rough = recipe.faint
        wanted = (
            claim * trust.sign() * fit * (1 - hidden + hidden * seen) * (1 - rough * (trust < 1))
        )
        on_unsure = ((around > 0.4) & (inside > 0.2) | (iou > 0.3)) & unsure[:, None]
        weight = ((claim * trust > 0) | ~on_unsure.any(2)).float()
        stray = ~batch.exhaustive[:, None] & (iou.amax(2) < 0.1) & (odds.sigmoid() > MINING_CUTOFF)
        weight[stray] *= 0.5
        true = batch.boxes.gather(1, owner[..., None].expand(-1, -1, 4))
        shift = (_centres(true) - _centres(anchors)) / _sizes(anchors)
        target = torch.cat([shift, (_sizes(true) / _sizes(anchors)).log()], -1)
    errors = (odds.sigmoid() - wanted).abs()
    scores = functional.binary_cross_entropy_with_logits(odds, wanted, reduction="none")
    boxes = functional.smooth_l1_loss(moves, target, beta=0.03, reduction="none").sum(-1)
    scores = scores * weight * (errors**focus if focus else 1)
    return scores.sum(), (boxes * trust * claim).sum(), (errors * weight).detach()


def proposal_loss(outputs, batch, recipe):
    plan, (rows, cols) = recipe.plan, np.array(batch.pixels.shape[1:3]) // recipe.plan.cell
    anchors = torch.tensor(plan.anchors(np.indices((rows, cols)).reshape(2, -1)[::-1].T)).float()
    shift = torch.tensor([0, 0, 0, TYPICAL, TYPICAL]) / BOX_UNIT
    octaves = (_sizes(batch.boxes)[..., 1] / recipe.height).log2()
    own = (OWN_SIZES[0] - 0.1 < octaves) & (octaves < OWN_SIZES[1] + 0.1) & (batch.trust > 0)
    near = (NEAR_SIZES[0] - 0.3 < octaves) & (octaves < NEAR_SIZES[1])
    half = plan.cell / 2  # an object that the edge cuts belongs to the cells along that edge
    last = torch.tensor([cols, rows]) * plan.cell - half
    centres = _centres(batch.boxes).clamp(min=half).minimum(last)
    reach = (_sizes(batch.boxes) * torch.tensor(CENTRE)).clamp(min=1.3 * half)
    apart = ((_centres(anchors)[None, :, None] - centres[:, None]).abs() / reach[:, None]).amax(-1)
    apart, owner = apart.masked_fill(~own[:, None], 9).min(2)
    claim, unsure = (apart < 1).float(), ~own & (near | (batch.trust == 0))
    scores, boxes, _ = _loss(
        outputs + shift, anchors[None], batch, recipe, owner, claim, unsure, 1.5
    )
    return scores / (2 * len(outputs)), 0.5 * boxes / (2 * len(outputs))


def roi_loss(outputs, batch, recipe):
    """Also each crop's error."""
    size = torch.tensor(recipe.crop).float()
    anchor = torch.cat([size - size / recipe.context, size + size / recipe.context]) / 2
    slim = (size[0] - size[1] * recipe.aspect) / recipe.context / 2  # to the objects' usual shape
    usual = (anchor + torch.tensor([slim, 0, -slim, 0])).expand(len(outputs), 1, 4)
    iou, owner = (_shared(usual, batch.boxes)[0] * (0.7 + 0.3 * batch.trust.sign())[:, None]).max(2)
    claim, unsure = _ramp(iou, 0.25, 0.42), batch.trust == 0
    scores, boxes, errors = _loss(
        outputs, anchor[None, None], batch, recipe, owner, claim, unsure, 0
    )
    return scores / len(outputs), 1.5 * boxes / len(outputs), errors[:, 0].numpy()
