"""Pairing a file's detections with the labelled images, and its classes with theirs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.core.detections import Detections
from detector.core.errors import DetectError
from detector.core.progress import log
from detector.datasets.dataset import Dataset
from detector.datasets.entry import UNNAMED
from detector.datasets.finder import NameIndex
from detector.media.folders import is_image
from detector.results.records import read_records


def detections_in(path: Path, dataset: Dataset) -> list[Detections]:
    """For each sample, the record whose source shares the longest ending with its path."""
    records = read_records(path, dataset.image_ids, dataset.categories)
    index = NameIndex(sample.path for sample in dataset.samples)
    by_number = {
        s.path.stem.lstrip("0"): s.path for s in dataset.samples if s.path.stem.isdecimal()
    }
    claims: dict[Path, list[tuple[int, str, Detections]]] = {}
    for record in records:
        if record.frame and is_image(Path(record.source)):
            continue  # labels are for an animation's first frame
        if record.frame is not None and not is_image(Path(record.source)):
            raise DetectError(f"{path} holds video frames ({record.source}); eval scores images.")
        images, length = index.closest(record.source)
        if not images and not dataset.image_ids and record.source.lstrip("0") in by_number:
            images = [by_number[record.source.lstrip("0")]]  # COCO's id 42 is 000042.jpg
        if len(images) > 1:
            raise DetectError(f"{path}: {record.source} could be {images[0]} or {images[1]}.")
        if images:
            claims.setdefault(images[0], []).append((length, record.source, record.found))
    if records and not claims:
        raise DetectError(
            f"No file name in {path} matches a labelled image: it has '{records[0].source}', "
            f"and the labels have '{dataset.samples[0].path.name}'."
        )
    if strays := len(records) - len(claims):
        log.warning(
            "%d records in %s are not for these labelled images, and are not scored.", strays, path
        )
    if absent := len(dataset.samples) - len(claims):
        log.warning(
            "%d labelled images are not in %s, and count as having no detections.", absent, path
        )
    return [_closest(claims.get(s.path, []), s.path, path) for s in dataset.samples]


def _closest(claims: list[tuple[int, str, Detections]], image: Path, path: Path) -> Detections:
    best = [claim for claim in claims if claim[0] == max(length for length, _, _ in claims)]
    if len(best) > 1:
        raise DetectError(f"{path} has two records for {image}: {best[0][1]} and {best[1][1]}.")
    return best[0][2] if best else Detections()


def align_labels(
    detections: list[Detections], theirs: Sequence[str], ours: Sequence[str]
) -> tuple[list[Detections], list[str]]:
    """The detections under the labels' names, and those of `ours` that `theirs` covers.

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
            f"{', '.join(ours[:10])}. Pick the class to score with --label."
        )
    renamed = [
        Detections(
            found.boxes, found.scores, np.array([names[name] for name in found.labels], np.str_)
        )
        for found in detections
    ]
    return renamed, shared
