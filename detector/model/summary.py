"""A detector in words."""

from detector.features.extractor import Extractor
from detector.learn.cascade import Cascade
from detector.learn.kernel_svm import KernelSvm
from detector.model.detector import Detector
from detector.model.store import EXTRACTORS
from detector.model.template import Template


def summary(model: Detector) -> list[str]:
    pyramid, card = model.pyramid, model.card
    cell = pyramid.extractor.cell
    features = next(
        name for name, kind in EXTRACTORS.items() if isinstance(pyramid.extractor, kind)
    )
    lines = [
        f"Finds: {', '.join(model.labels)}, from {model.min_size:.0f} px high",
        f"Features: {features}, {cell} px cells, {pyramid.levels_per_octave} scales an octave",
        f"Templates: {len(model.templates)}",
        *(f"  {_template(template, pyramid.extractor)}" for template in model.templates),
    ]
    if "trained_on" in card:
        counts = (
            f" ({card['images']} images, {card['objects']} objects)" if "images" in card else ""
        )
        lines.append(f"Trained on: {card['trained_on']}{counts}")
    if "credit" in card:
        lines.append(f"Data by: {card['credit']}")
    scores = {"Held-out images": card.get("held_out"), **card.get("tests", {})}
    for name, score in scores.items():
        if score:
            rate = (
                f", log-average miss rate {score['caltech_miss_rate']:.1%} (caltech)"
                if "caltech_miss_rate" in score
                else ""
            )
            lines.append(
                f"{name}: AP {score['ap']:.3f} "
                f"({score['protocol']}; {score['images']} images){rate}"
            )
    if survivors := card.get("survivors"):
        whole = max(*survivors.values(), 1e-9)
        lines.append("Windows left in a training image, on average:")
        lines += [
            f"  {stage:<12}{count:>12,.1f}{count / whole:>10.3%}"
            for stage, count in survivors.items()
        ]
    return lines


def _template(template: Template, extractor: Extractor) -> str:
    first, frame = template.first, template.frame
    if isinstance(first, Cascade):
        stages = [f"{len(first.floors)} trees of depth {first.thresholds.shape[1].bit_length()}"]
    else:
        stages = ["linear SVM"]
    for svm in (stage.svm for stage in template.later):
        if isinstance(svm, KernelSvm):
            stages.append(f"{svm.kernel.name} SVM of {len(svm.support)} vectors")
        else:
            stages.append("intersection SVM")
    stages += ["box regression"] if template.regressor else []
    return f"{template.label}: {frame.describe(extractor)}; {', '.join(stages)}"
