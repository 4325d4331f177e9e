"""`detect explain`: writes its pictures to a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import free_name, write_whole
from detector.datasets.loading import read_dataset
from detector.explain.evidence import Explainer, explainer_for
from detector.explain.photo import explain_photo
from detector.explain.weights import explain_weights, margin_sheets
from detector.media.images import encode_image, read_image
from detector.models.store import ModelLike, load
from detector.results.picture_folder import Original, PictureFolder


def explain(
    model: ModelLike,
    out: Path,
    image: Path | None = None,
    data: Sequence[Path] = (),
    threshold: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
) -> Iterator[Path]:
    """Explain the model on `image`, or without one the model itself. Yield each file written."""
    explainer = explainer_for(detector := load(model))
    limits = detector.limits(min_size, max_size)
    folder = PictureFolder(out)
    results: Iterator[tuple[str, Array | str]]
    if image:
        least = detector.threshold if threshold is None else threshold
        pixels = read_image(image, detector.upsampling(min_size))
        pictures = explain_photo(pixels, explainer, least, limits)
        results = ((f"{image.stem[:100]}_{name}", content) for name, content in pictures)
    else:
        results = explain_weights(explainer)
    for name, content in chain(results, _margins(explainer, data) if data else ()):
        if isinstance(content, str):
            write_whole(path := free_name(out / name), content)
        else:
            encoded = encode_image(content, Path(name).suffix)
            path = folder.save(Path(name), encoded, Original(image))
        yield path


def _margins(explainer: Explainer, data: Sequence[Path]) -> Iterator[tuple[str, Array]]:
    model, dataset = explainer.model, read_dataset(data, "train").require_valid()
    samples = [sample for sample in dataset.samples if sample.path not in dataset.unreadable]
    if len(model.labels) == len(dataset.labels) == 1:
        samples = [replace(s, labels=np.full(len(s.labels), model.labels[0])) for s in samples]
    elif not set(model.labels) & set(dataset.labels):
        raise DetectError(f"The data has no boxes labelled {', '.join(model.labels)}.")
    return margin_sheets(explainer, samples)
