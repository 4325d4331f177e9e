"""`detector.train`: checks the data, runs the config's method, and saves the detector."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core.archive import MODEL_FILE
from detector.core.errors import require_count
from detector.core.files import as_path
from detector.core.guard import require_replaceable
from detector.core.parallel import open_workers
from detector.core.progress import log
from detector.core.sample import Sample
from detector.datasets.loading import PathsLike, as_paths, read_dataset
from detector.models.base import Detector
from detector.training.calibration import best_threshold, figures_of, known_only
from detector.training.check import check
from detector.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from detector.training.config import METHODS, ConfigLike, load_config
from detector.training.cross_validation import choose_folds
from detector.training.method import Job

WEAK, USELESS = 0.8, 0.25
FEW_OBJECTS = 25


def train(
    data: PathsLike,
    output: str | os.PathLike[str] | None = None,
    *,
    config: ConfigLike = None,
    label: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Detector:
    """Train on labelled folders or label files, and save the model to `output` if given.

    `config` is a name, a TOML file or a mapping. With `resume`, training goes on from the last
    round that an interrupted run with the same `output` finished. `weights` is a folder that holds
    the network of the config `best`, which is otherwise downloaded. It returns the model.

    >>> detector.train("first", "first.npz", config={"rounds": 1}).labels
    ('stop', 'yield')
    """
    settings = load_config(config)
    require_count(seed, "seed", least=0)
    state = None if output is None else Path(f"{as_path(output, 'output')}.checkpoint")
    if output is not None and state:
        require_replaceable(Path(output), MODEL_FILE)
        require_replaceable(state, CHECKPOINT_FILE)
    dataset = read_dataset(data, "train").require_valid().require_images().only(label)
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(threads))
        scanners = stack.enter_context(open_workers(scheduler=scheduler)) if scheduler else workers
        found = check(dataset, settings, workers)
        log.info("%s", "\n".join(found.summary() + found.findings(most=5)))
        framing, folder = found.require_valid(), as_path(weights, "weights") if weights else None
        job = Job(_to_train_on(found.samples), settings, framing, seed, workers, scanners, folder)
        folds = choose_folds(job.samples, found.related(), np.random.default_rng(seed))
        checkpoint = Checkpoint(state, job, resume)
        detector, settings, scores, held = METHODS[settings.method].train(job, folds, checkpoint)
        if folds:
            detector = replace(detector, threshold=best_threshold(scores, held))
        card = {
            "trained_on": ", ".join(path.resolve().name for path in as_paths(data)),
            "images": len(job.samples),
            "objects": job.objects,
            "seed": seed,
            "config": settings.values(),
            "config_name": job.config.name,
            "held_out": figures_of(known_only(scores, held)) if folds else {},
            "unreadable_images": len(found.unreadable),
        }
    detector = replace(detector, card=card | dict(detector.card))
    if output is not None:
        detector.save(output)
        checkpoint.remove()
    return detector


def _to_train_on(samples: Sequence[Sample]) -> list[Sample]:
    """If few images show only background, mine also those whose labels may be incomplete."""
    scarce = sum(not len(sample.boxes) for sample in samples) < len(samples) / 10
    return [replace(s, path=s.path.absolute(), exhaustive=s.exhaustive or scarce) for s in samples]


def verdict(model: Detector, with_best: str) -> str | None:
    """Say what a low held-out AP means. `with_best` is the command to try with `--config best`."""
    ap = model.card["held_out"].get("ap", 1)
    if ap >= WEAK:
        return None
    judged = "That is weak." if ap >= USELESS else "This model is useless: it is mostly wrong."
    if model.card["held_out"]["objects"] < FEW_OBJECTS:
        judged += " (On so few objects, the figure is rough.)"
    if model.card["config"]["method"] != "templates":
        return (
            f"{judged} Look for wrong and missing boxes with `detect check`, and label more photos."
        )
    return f"{judged} A pretrained network's features usually do far better:\n  {with_best}"
