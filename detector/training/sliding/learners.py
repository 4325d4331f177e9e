"""The learners. Each fits one kind of stage, and has its own config keys."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from threading import Event
from typing import ClassVar, Self

import numpy as np

from detector.core.arrays import Array
from detector.core.settings import between, one_of
from detector.features.extractor import Extractor
from detector.learn.boosting import Boosting
from detector.learn.kernel_svm import fit_kernel_svm
from detector.learn.linear import Linear
from detector.learn.stage import Scanner
from detector.learn.svm import GAP, fit_linear
from detector.models.sliding.stages import Rescorer, kernel_input
from detector.models.sliding.windows import Picks
from detector.training.sliding.pool import ExamplePool


class Learner:
    """The defaults are an SVM's."""

    prior: ClassVar[tuple[float, float]] = (3.0, 0.0)
    """The slope and offset from its scores to log odds, before any evidence."""

    def priorities(self, scores: Array, rng: np.random.Generator) -> Array:
        """Rank mined windows; the pool keeps the highest. An SVM needs its worst mistakes."""
        return scores


@dataclass(frozen=True)
class Round:
    """What one fit depends on, besides its examples."""

    left: int
    """Rounds of mining still to come."""
    seed: int
    stop: Event


class FirstLearner(Learner, ABC):
    dtype: ClassVar[type]
    """The type of the features that it takes."""
    positives_wanted: ClassVar[int]
    squeeze: ClassVar[float]
    """The share of its ideal size to which a window may shrink before images are upsampled."""

    @abstractmethod
    def fit(self, pool: ExamplePool, rows: Array, alpha: Array, turn: Round) -> Scanner:
        """Fit to the pool's `rows`, a mask. `alpha` is a warm start, and is overwritten."""

    def alternatives(self, pools: list[ExamplePool]) -> Iterator[tuple[str, Self, Self]]:
        """Yield settings to compare on small data: a name, a learner, and a quicker one."""
        return iter(())


@dataclass(frozen=True)
class SvmLearner(FirstLearner):
    C: float = between(0.0, 0, 1e6)
    gap: float = between(GAP, 1e-6, 1)
    floor: float = between(Linear.reject_below, -10, 1)
    """The rejection threshold of the final scan."""

    dtype, positives_wanted, squeeze = np.float32, 7000, 0.85
    REFERENCE_C: ClassVar = 0.005  # for `positives_wanted`
    ROUGH_GAP: ClassVar = 0.05  # enough to compare values of C

    def fit(self, pool: ExamplePool, rows: Array, alpha: Array, turn: Round) -> Scanner:
        signs = np.where(pool.positive, 1, -1)
        fitted = fit_linear(pool.X, signs, rows * self._cost(pool), alpha, tolerance=self.gap)
        return fitted if turn.left else replace(fitted, reject_below=self.floor)

    def alternatives(self, pools: list[ExamplePool]) -> Iterator[tuple[str, Self, Self]]:
        for factor in () if self.C else (1, 0.3, 3):
            C = factor * float(np.median([self._cost(pool) for pool in pools]))
            yield f"C = {C:.2g}", replace(self, C=C), replace(self, C=C, gap=self.ROUGH_GAP)

    def _cost(self, pool: ExamplePool) -> float:
        """Fewer examples each need more say against the margin."""
        return self.C or float(self.REFERENCE_C * (self.positives_wanted / pool.positives) ** 0.5)


@dataclass(frozen=True)
class BoostLearner(Boosting, FirstLearner):
    trees: int = between(2048, 1, 16384)

    dtype, positives_wanted, squeeze, prior = np.uint8, 20000, 0.55, (0.2, -1.0)
    MINING_LENIENCE: ClassVar = 0.25  # lower rejection thresholds give more varied negatives

    def fit(self, pool: ExamplePool, rows: Array, alpha: Array, turn: Round) -> Scanner:
        """Each round has four times more trees than the last, and none has fewer than 32."""
        trees = max(self.trees >> 2 * turn.left, min(32, self.trees))
        lenient = replace(self, lost=self.lost * self.MINING_LENIENCE, deepest=np.inf)
        return (lenient if turn.left else self).boost(
            pool.X, pool.positive, np.flatnonzero(rows), pool.shape, trees, turn.seed, turn.stop
        )

    def priorities(self, scores: Array, rng: np.random.Generator) -> Array:
        """Boosting needs a fair sample of its mistakes."""
        return rng.random(len(scores))


@dataclass(frozen=True)
class KernelLearner(Learner):
    """A second stage, fitted to some positives and the hardest negatives."""

    kernel: str = one_of("none", "poly", "rbf", "intersection")
    degree: int = between(2, 1, 6)
    gamma: float = between(1.0, 1e-6, 1e6)
    kernel_C: float = between(1.0, 1e-6, 1e6)
    kernel_examples: int = between(6000, 100, 30000)
    kernel_rounds: int = between(1, 0, 20)

    def fit(self, pool: ExamplePool, rows: Array, extractor: Extractor) -> Rescorer:
        positives, negatives = (
            np.flatnonzero(rows & side) for side in (pool.positive, ~pool.positive)
        )
        positives = np.random.default_rng(0).permutation(positives)[: self.kernel_examples * 2 // 5]
        negatives = negatives[np.argsort(-pool.score[negatives], kind="stable")]
        chosen = np.concatenate([positives, negatives])[: self.kernel_examples]
        picks = Picks(np.arange(pool.X.shape[1], dtype=np.int32), pool.shape)
        X = kernel_input(pool.X[chosen], picks, extractor.raw_light)
        svm = fit_kernel_svm(
            X, pool.positive[chosen], self.kernel, self.kernel_C, self.degree, self.gamma
        )
        return Rescorer(picks, svm, extractor.raw_light)


LEARNERS: dict[str, type[FirstLearner]] = {"svm": SvmLearner, "boost": BoostLearner}
