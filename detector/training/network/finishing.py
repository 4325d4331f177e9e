"""Makes a detector of a trained network: its suppression, its calibration and its threshold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detector.core.sample import Sample
from detector.metrics.protocols import LabelScore
from detector.models.network.fpn import FloatNetwork
from detector.models.network.int8 import Int8Network
from detector.models.network.single_stage import SingleStageDetector
from detector.models.nms import Nms, coinciding
from detector.training.calibration import counting_threshold, figures_of, fit_correction
from detector.training.network.plan import NetworkJob

REJECT_BELOW = -6.0  # log odds before calibration; lower is slower, and adds little AP
SHARING = 0.02  # of the rarer class's objects; where fewer share a box, those are slips
CUT_OFFS, SLOPES = (0.25, 0.85), (0.5, 2)  # the least and the greatest that are believed
SHARED_PRIOR, CLASS_PRIOR, SLOPE_PRIOR = 20, 15, 50  # each counts as this many held-out objects


def detector_of(job: NetworkJob, network: FloatNetwork | Int8Network) -> SingleStageDetector:
    config, plan = job.config, job.framing
    soft = config.nms_soft or (config.start.nms.soft if config.start else 0)
    nms = Nms(config.overlap, config.vote, config.nms_iou, soft=soft)
    return SingleStageDetector(
        network=network,
        names=plan.labels,
        anchor=plan.anchor,
        base_size=plan.base_size,
        largest=plan.largest,
        min_size=plan.min_size,
        min_size_factors=plan.min_size_factors,
        reject_below=REJECT_BELOW,
        size_penalty=plan.size_penalty,
        large_penalty=plan.large_penalty,
        nms=replace(nms, one_label=len(plan.labels) > 1, sharing=sharing_classes(job.samples)),
    )


def sharing_classes(samples: Sequence[Sample]) -> tuple[tuple[str, str], ...]:
    """Return the pairs of classes that are labelled in nearly one box, as a vest and its wearer."""
    objects, pairs = Counter[str](), Counter[tuple[str, str]]()
    for sample in (each.select(~each.ignore) for each in samples):
        labels, rows = sample.labels.tolist(), coinciding(sample.boxes, sample.labels)
        objects.update(labels)
        pairs.update((labels[a], labels[b]) for a, b in zip(*rows, strict=True))
    return tuple(
        (a, b)
        for (a, b), count in sorted(pairs.items())
        if a < b and count >= SHARING * min(objects[a], objects[b])
    )


def calibrated(
    model: SingleStageDetector, results: list[LabelScore], samples: list[Sample]
) -> SingleStageDetector:
    """Move each class's log odds so that a threshold of 0.5 finds as many objects as there are.

    A few held-out photos say little. So each class's cut-off is drawn towards that of all classes,
    and that towards the network's own, the more the fewer objects they have.
    """
    if not results:
        return model

    def drawn(prior: float, weight: int, ours: list[LabelScore]) -> float:
        objects = sum(result.curve.objects for result in ours)
        seen = np.clip(counting_threshold(ours, samples), *CUT_OFFS)
        return float((weight * prior + objects * seen) / (weight + objects))

    shared = drawn(0.5, SHARED_PRIOR, results)
    chances = np.array([drawn(shared, CLASS_PRIOR, [result]) for result in results])
    cut_offs, objects = np.log(chances / (1 - chances)), figures_of(results)["objects"]
    fitted = np.clip(fit_correction(results, samples)[0], *SLOPES)
    slope = float((SLOPE_PRIOR + objects * fitted) / (SLOPE_PRIOR + objects))
    return replace(
        model,
        network=model.network.with_scores(slope, -slope * cut_offs),
        reject_below=slope * (model.reject_below - float(cut_offs.mean())),
        size_penalty=model.size_penalty * slope,
        large_penalty=model.large_penalty * slope,
        nms=replace(model.nms, vote=model.nms.vote / slope),
    )
