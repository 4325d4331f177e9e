"""`detector.train`: checks the data, runs the config's method, and saves the detector."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core.archive import MODEL_FILE
from detector.core.errors import DetectError, UsageError, require_count
from detector.core.files import as_path
from detector.core.guard import require_replaceable
from detector.core.parallel import open_workers
from detector.core.progress import log
from detector.core.sample import Sample
from detector.datasets.loading import PathsLike, as_paths, read_dataset
from detector.models.base import Detector
from detector.models.network.single_stage import SingleStageDetector
from detector.models.store import ModelLike, load
from detector.training.calibration import figures_of, known_only
from detector.training.check import check
from detector.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from detector.training.config import METHODS, ConfigLike, load_config
from detector.training.cross_validation import choose_folds
from detector.training.method import Config, Job
from detector.training.network.config import FinetuneConfig


def train(
    data: PathsLike,
    output: str | os.PathLike[str] | None = None,
    *,
    config: ConfigLike = None,
    start: ModelLike | None = None,
    label: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Detector:
    """Train on labelled folders or label files, and save the model to `output` if given.

    `config` is a name, a TOML file or a mapping. `start` is a network to fine-tune, such as
    "person"; the config is then "finetune" by default. With `resume`, training goes on from the
    last round that an interrupted run with the same `output` finished. `weights` is a folder that
    holds the pretrained network, which is otherwise downloaded. It returns the model.

    >>> detector.train("first", "first.npz", config={"rounds": 1}).labels
    ('stop', 'yield')
    """
    settings = load_config(config or ("finetune" if start else None))
    settings = _starting_from(start, settings) if start else settings
    settings.require_installed()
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
        scores = known_only(scores, held)
        counts = Counter(label for s in job.samples for label in s.labels[~s.ignore].tolist())
        card = {
            **_origin(start, job.config, detector.labels),
            "trained_on": ", ".join(path.resolve().name for path in as_paths(data)),
            "images": len(job.samples),
            "objects": job.objects,
            "seed": seed,
            "config": settings.values(),
            "config_name": job.config.name,
            "held_out": figures_of(scores) if folds and scores else {},
            "objects_by_label": {label: counts[label] for label in detector.labels},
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


def _starting_from(start: ModelLike, settings: Config) -> Config:
    if not isinstance(settings, FinetuneConfig):
        raise UsageError("--from goes with --config finetune.")
    if not isinstance(model := load(start), SingleStageDetector):
        raise DetectError(
            "--from takes `person`, `face`, or a model that this version's `best` or `finetune` "
            "has trained. Leave it out to start from the pretrained network."
        )
    return replace(settings, start=model)


def _origin(start: ModelLike | None, settings: Config, labels: Sequence[str]) -> dict[str, str]:
    """Return what the card says of the model that training started from."""
    if not (isinstance(settings, FinetuneConfig) and (model := settings.start)):
        return {}
    if lost := [label for label in model.labels if label not in labels]:
        log.info("The photos have no %s, so the new model does not find that.", ", ".join(lost))
    name = Path(start).name if isinstance(start, str | os.PathLike) else "another model"
    return {"started_from": name} | {k: model.card[k] for k in ["credit"] if k in model.card}
