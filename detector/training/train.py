"""`detector.train`: labelled images in, a calibrated detector out."""

import dataclasses
import os
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.archive import MODEL_FILE
from detector.core.errors import require_count
from detector.core.files import as_path
from detector.core.guard import require_replaceable
from detector.core.parallel import open_workers
from detector.core.progress import log
from detector.datasets.loading import PathsLike, as_paths, read_dataset
from detector.model.detector import Detector
from detector.model.template import Template
from detector.training.check import check
from detector.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from detector.training.config import ConfigLike, load_config
from detector.training.finishing import choose_C, finish
from detector.training.holdout import choose_folds
from detector.training.survival import SurvivorCounter
from detector.training.trainer import Trainer

SURVIVAL_IMAGES = 40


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
) -> Detector:
    """Train on labelled folders or label files, and save the model to `output` if given.

    `config` is a name, a TOML file or a mapping. With `resume`, training goes on from the last
    round that an interrupted run with the same `output` finished.
    """
    settings = load_config(config)
    require_count(seed, "seed", least=0)
    if output is not None:
        require_replaceable(as_path(output, "output"), MODEL_FILE)
        require_replaceable(Path(f"{output}.checkpoint"), CHECKPOINT_FILE)
    dataset = read_dataset(data, "train").require_sound().require_images().only(label)
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(threads))
        scanners = stack.enter_context(open_workers(scheduler=scheduler)) if scheduler else workers
        found = check(dataset, settings, workers)
        log.info("%s", "\n".join(found.summary() + found.findings(most=5)))
        geometry = found.require_sound()
        samples = [replace(s, path=s.path.absolute()) for s in found.samples]
        trainer = Trainer(samples, geometry, settings, seed, workers, scanners)
        checkpoint = Checkpoint(Path(f"{output}.checkpoint"), trainer) if output else None
        number = {sample.path: n for n, sample in enumerate(found.samples)}
        twins = [(number[a], number[b]) for a, b in found.duplicates if a in number and b in number]
        folds = choose_folds(samples, twins, np.random.default_rng(seed))

        templates = _bootstrap(trainer, checkpoint, resume)
        if (C := choose_C(trainer, folds)) != settings.C:
            trainer.config = replace(settings, C=C)
            templates = trainer.fit(settings.rounds)
        detector, held_out = finish(trainer, templates, folds)
        card = _card(trainer, detector, as_paths(data), held_out)
    detector = replace(detector, card=card | {"unreadable_images": len(found.unreadable)})
    if output and checkpoint:
        detector.save(output)
        checkpoint.path.unlink(missing_ok=True)
    return detector


def _bootstrap(trainer: Trainer, checkpoint: Checkpoint | None, resume: bool) -> list[Template]:
    """Fit, add the mistakes to the pools, and fit again."""
    config = trainer.config
    rounds = config.rounds + (config.kernel_rounds if config.kernel != "none" else 0)
    if resume and checkpoint and checkpoint.path.exists():
        done = checkpoint.restore()
        log.info("Resuming after round %d.", done)
    else:
        done = 0
        if resume:
            log.info("There is no checkpoint to resume from. Starting at the first round.")
        trainer.mine(None, 0)
        trainer.cut_positives()
    templates = None
    for number in range(done, rounds):
        started = time.perf_counter()
        templates = trainer.fit(number, templates)
        mined = trainer.mine(templates, number + 1)
        if config.realign and number == min(1, config.rounds - 1):
            trainer.cut_positives(templates)
        if checkpoint and number < config.rounds:  # later rounds need the first stage, too
            checkpoint.save(number + 1)
        log.info(
            "Round %d of %d: mined %d hard negatives; "
            "%d positives and %d negatives in the pool (%.0f s)",
            number + 1,
            rounds,
            mined,
            sum(pool.positives for pool in trainer.pools),
            sum(pool.negatives for pool in trainer.pools),
            time.perf_counter() - started,
        )
    return trainer.fit(rounds, templates)


def _card(
    trainer: Trainer, detector: Detector, data: list[Path], held_out: dict[str, Any]
) -> dict[str, Any]:
    scenes = [sample for sample in trainer.samples if not sample.crop]
    scenes = scenes[:: len(scenes) // SURVIVAL_IMAGES + 1]
    survivors: Counter[str] = Counter()
    for counts in trainer.scanners.map(SurvivorCounter(detector), scenes):
        survivors.update(counts)
    return {
        "trained_on": ", ".join(path.resolve().name for path in data),
        "images": len(trainer.samples),
        "objects": sum(int((~sample.ignore).sum()) for sample in trainer.samples),
        "seed": trainer.seed,
        "config": dataclasses.asdict(trainer.config),
        "held_out": held_out,
        "survivors": {stage: count / len(scenes) for stage, count in survivors.items()},
    }
