"""The work of `detect classify run`, which gives one answer per image."""

import json
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from detector.classify.describing import in_batches
from detector.classify.model import Classifier, Neighbour, load
from detector.core.arrays import Pixels
from detector.core.errors import ItemError
from detector.core.parallel import open_workers
from detector.media.images import encode_image, read_image, read_preview
from detector.media.sources import Source, Sources
from detector.results.journal import Journal
from detector.results.picture_folder import Original, PictureFolder
from detector.viz.draw import fitted, sheet

TILE = 180  # The side in pixels of each photo on a sheet of neighbours.
DRAWN_NEIGHBOURS = 5

Outcome = dict[str, Any] | ItemError
"""An image's JSON record, or the reason why it has none."""


def run(
    names: Sequence[str],
    model: str,
    json_file: str | None = None,
    neighbours: int | None = None,
    out: Path | None = None,
    threads: int | None = None,
) -> Generator[Outcome]:
    """Yield a record or an error for each image. With `out`, draw each beside its neighbours."""
    folder = PictureFolder(out) if out else None
    task = _Classify(load(model), neighbours or (DRAWN_NEIGHBOURS if out else 0), bool(out))
    sources, journal, finished = Sources(names, [out]), Journal(json_file), False
    failed = False
    try:
        with open_workers(threads) as workers:
            batches = workers.map(task, in_batches(sources, 16))
            for source, record, picture in chain.from_iterable(batches):
                if folder and picture is not None:
                    name, content = source.name.with_suffix(".jpg"), encode_image(picture, ".jpg")
                    folder.save(name, content, Original(source.target))
                failed |= isinstance(record, ItemError)
                if isinstance(record, dict):
                    journal.write(json.dumps(record))
                yield record
        sources.say_left_out()
        finished = not failed
    finally:
        journal.close(finished)


@dataclass(frozen=True)
class _Classify:
    """A worker's task: read and classify a batch of sources, and keep their order."""

    model: Classifier
    neighbours: int
    draw: bool

    def __call__(self, sources: list[Source]) -> list[tuple[Source, Outcome, Pixels | None]]:
        images: dict[Source, Pixels] = {}
        results: dict[Source, tuple[Outcome, Pixels | None]] = {}
        for source in sources:
            try:
                if source.fault or not source.still:
                    raise ItemError(source.fault or f"{source.shown} is not an image.")
                images[source] = self.model.describer.pixels(read_image(Path(str(source.target))))
            except ItemError as error:
                results[source] = error, None
        guesses = self.model.predict(list(images.values()))
        for n, (source, pixels) in enumerate(images.items()):
            record: dict[str, Any] = {"source": str(source.target)}
            if self.model.has_positions:
                record |= self.model.locate(pixels)
            else:
                record |= {"label": str(guesses.labels[n]), "score": float(guesses.scores[n])}
            near = self.model.neighbours(pixels, self.neighbours) if self.neighbours else []
            if near:
                record["neighbours"] = [_described(neighbour) for neighbour in near]
            results[source] = record, _picture(pixels, near) if self.draw else None
        return [(source, *results[source]) for source in sources]


def _described(neighbour: Neighbour) -> dict[str, Any]:
    what = {"position": neighbour.position} if neighbour.position else {"label": neighbour.label}
    return {"source": str(neighbour.path), **what, "distance": neighbour.distance}


def _picture(query: Pixels, near: list[Neighbour]) -> Pixels:
    tiles, captions = [fitted(query, TILE)], ["query"]
    for neighbour in near:
        position = neighbour.position
        what = "{:.2f}, {:.2f}".format(*position) if position else neighbour.label[:18]
        try:
            tiles.append(fitted(read_preview(neighbour.path, TILE), TILE))
            captions.append(f"{what} ({neighbour.distance:.2f})")
        except ItemError:
            tiles.append(np.full((TILE, TILE, 3), 200, np.uint8))
            captions.append(f"{what} (photo moved)")
    return sheet(tiles, captions, columns=6)
