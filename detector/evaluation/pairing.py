"""Pairs a file's detections with the labelled images, and its classes with theirs."""

from collections.abc import Sequence
from pathlib import Path

from detector.core.detections import UNNAMED, Detections
from detector.core.errors import DetectError, counted
from detector.core.progress import log
from detector.datasets.dataset import Dataset
from detector.datasets.detections import by_image, read_detections
from detector.models.base import NUMBERED

CUT_FROM = 0.1  # a detector that keeps every candidate has lower scores than this among them


def detections_in(path: Path, dataset: Dataset) -> list[Detections]:
    """Return the file's detections for each of the data set's images."""
    yolo = "YOLO" in dataset.formats and not dataset.image_ids
    categories = dataset.categories
    if yolo and not categories:
        categories = {int(label): label for label in dataset.labels if label.isdecimal()}
    records, base = read_detections(path, dataset.image_ids, categories, yolo)
    found = by_image(records, base, path, [sample.path for sample in dataset.samples])
    if strays := len(records) - len(found):
        log.warning("Not scored: %s in %s for other images.", counted(strays, "record"), path)
    if absent := len(dataset.samples) - len(found):
        log.warning(
            "Missing from %s, and counted as having no detections: %s.",
            path,
            counted(absent, "labelled image"),
        )
    for image, record in found.items():
        size = dataset.sizes.get(image)
        if size and record.width and (record.width, record.height) != size:
            raise DetectError(
                f"{path}: the detections of {record.source} are for a "
                f"{record.width}x{record.height} image, but {image} is {size[0]}x{size[1]}."
            )
    lowest = min((r.found.scores.min() for r in records if len(r.found)), default=0)
    if CUT_FROM <= lowest < 1:
        log.warning(
            "%s has no score under %.2f, so its curve stops early and its AP may be too low. "
            "Write it with --threshold 0.",
            path,
            lowest,
        )
    return [found[s.path].found if s.path in found else Detections() for s in dataset.samples]


def align_labels(
    detections: list[Detections], theirs: Sequence[str], ours: Sequence[str]
) -> tuple[list[Detections], list[str]]:
    """Rename the detections' classes to the labels'. Also return the classes that both have.

    Names match in any letter case. One class on each side matches whatever its names.
    """
    folded = {label.casefold(): label for label in ours}
    names = {name: name if name in ours else folded.get(name.casefold(), name) for name in theirs}
    if len(theirs) == len(ours) == 1 and names[theirs[0]] != ours[0]:
        if UNNAMED not in (theirs[0], ours[0]):
            log.warning("Scoring '%s' detections against '%s' labels.", theirs[0], ours[0])
        names = {theirs[0]: ours[0]}
    shared = [label for label in ours if label in names.values()]
    if theirs and not shared:
        raise DetectError(
            f"The detections are of {', '.join(theirs[:10])}, and the labels of "
            f"{', '.join(ours[:10])}. "
            + (
                NUMBERED
                if all(map(str.isdecimal, theirs))
                else "Pick the class to score with --label."
            )
        )
    if strangers := [name for name in theirs if names[name] not in ours]:
        log.warning("Not scored, as no label has the class: %s.", ", ".join(strangers[:20]))
    if any(name != new for name, new in names.items()):
        detections = [
            x.with_columns(labels=[names[k] for k in x.labels.tolist()]) for x in detections
        ]
    return detections, shared
