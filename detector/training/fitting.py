"""From a pool of examples to a template's stages."""

from dataclasses import replace
from threading import Event

import numpy as np

from detector.core.arrays import Array
from detector.learn.boosting import Boosting
from detector.learn.classifier import Scanner
from detector.learn.kernel_svm import fit_kernel_svm
from detector.learn.svm import fit_linear
from detector.model.stages import Rescorer, kernel_input
from detector.model.template import Template
from detector.model.windows import Picks
from detector.training.config import Config
from detector.training.pool import ExamplePool
from detector.training.views import View

REFERENCE_C, REFERENCE_POSITIVES = 0.005, 7000
MINING_LENIENCE = 0.25  # lower floors while mining let more varied negatives into the pool


def default_C(pool: ExamplePool, config: Config) -> float:
    """Fewer examples each need more say against the margin."""
    return config.C or REFERENCE_C * (REFERENCE_POSITIVES / pool.positives) ** 0.5


def trees_in_round(number: int, config: Config) -> int:
    """Four times more each round, from no fewer than 32. Round `config.rounds` is the final fit."""
    return max(config.trees >> 2 * max(config.rounds - number, 0), min(32, config.trees))


def fit_first(
    view: View,
    pool: ExamplePool,
    rows: Array,
    config: Config,
    number: int,
    seed: int,
    alpha: Array,
    stop: Event,
) -> Template:
    """The first stage of round `number`, on the pool's `rows` (a mask). `alpha` is overwritten."""
    first: Scanner
    if config.learner == "svm":
        first = fit_linear(
            pool.X,
            np.where(pool.positive, 1, -1),
            rows * default_C(pool, config),
            alpha,
            tolerance=config.gap,
        )
    else:
        final = number >= config.rounds
        boosting = Boosting(
            config.depth,
            config.shrinkage,
            config.candidates,
            config.sample,
            config.pairs,
            config.lost if final else config.lost * MINING_LENIENCE,
            config.deepest if final else np.inf,
            config.slack,
        )
        trees = trees_in_round(number, config)
        first = boosting.fit(
            pool.X,
            pool.positive,
            np.flatnonzero(rows),
            _shape(view, pool),
            trees,
            seed + number,
            stop,
        )
    return Template(view.label, view.frame, first)


def with_kernel(
    template: Template, view: View, pool: ExamplePool, rows: Array, config: Config
) -> Template:
    """`template` with a kernel stage fitted to some positives and the hardest negatives."""
    if config.kernel == "none":
        return template
    positives, negatives = (
        np.flatnonzero(rows & pool.positive),
        np.flatnonzero(rows & ~pool.positive),
    )
    positives = np.random.default_rng(0).permutation(positives)[: config.kernel_examples * 2 // 5]
    negatives = negatives[np.argsort(-pool.score[negatives], kind="stable")]
    chosen = np.concatenate([positives, negatives])[: config.kernel_examples]
    picks = Picks(np.arange(pool.X.shape[1], dtype=np.int32), _shape(view, pool))
    equalised = config.features == "pixels"
    X = kernel_input(pool.X[chosen], picks, equalised)
    svm = fit_kernel_svm(
        X, pool.positive[chosen], config.kernel, config.kernel_C, config.degree, config.gamma
    )
    return replace(template, later=(Rescorer(picks, svm, equalised),))


def rescore_pool(pool: ExamplePool, template: Template) -> None:
    for first in range(0, len(pool.X), 2048):
        pool.score[first : first + 2048] = template.decision(pool.X[first : first + 2048])


def _shape(view: View, pool: ExamplePool) -> tuple[int, int, int]:
    rows, cols = view.frame.window
    return rows, cols, pool.X.shape[1] // (rows * cols)
