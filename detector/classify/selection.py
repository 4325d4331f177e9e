"""Choosing features, a classifier and its setting by cross-validation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from detector.classify.multiclass import MeanKernel, balanced, class_scores, fit_svms, gram_solver
from detector.classify.neighbours import typical_distance, vote
from detector.core.arrays import Array
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.learn.calibration import fit_sharpness
from detector.learn.kernels import distances

SVMS = {name: name for name in ("linear", "poly", "rbf", "intersection", "pyramid-match")}
SVMS["spatial-pyramid"] = "intersection"
NEIGHBOURS = {"knn": "euclidean", "knn-l1": "l1", "knn-chi2": "chi2"}
CS, KS = (0.3, 3.0, 30.0), (1, 5, 11)
FOLDS = 5
MOST_COMBINED = 4  # Combining more features may lower the loss, but slows every prediction.
LEAST_GAIN = 0.02  # One more feature is worth its time if it cuts the loss by this share.


@dataclass(frozen=True)
class Trial:
    """The cross-validated result of one choice of features, classifier and setting."""

    features: tuple[str, ...]
    classifier: str
    setting: float
    """C for an SVM, or k for nearest neighbours."""
    accuracy: float
    """The mean of the classes' recalls."""
    loss: float
    sharpness: float

    @property
    def described(self) -> str:
        return f"{'k' if self.classifier in NEIGHBOURS else 'C'} = {self.setting:g}"


def stratified_folds(targets: Array, rng: np.random.Generator) -> Array:
    """Return each example's fold, with every class spread evenly over the folds."""
    order = rng.permutation(len(targets))
    order = order[np.argsort(targets[order], kind="stable")]
    return np.asarray(np.argsort(order) % FOLDS)


class CrossValidation:
    """A model search. Every class needs two examples, so that each fold trains on all classes."""

    def __init__(
        self, blocks: Mapping[str, Array], targets: Array, scheme: str, seed: int, workers: Workers
    ) -> None:
        self._blocks, self._targets, self._scheme, self._workers = blocks, targets, scheme, workers
        self._folds = stratified_folds(targets, np.random.default_rng(seed))
        self._matrix = cache(self._compute_matrix)

    def search(
        self,
        features: Sequence[tuple[str, ...]],
        classifiers: Sequence[str],
        settings: Sequence[float] | None,
        combine: bool,
    ) -> list[Trial]:
        """Try each set of features with each classifier, and return the trials best first.

        With `combine`, the two best classifiers then add one feature at a time, while that helps.
        """
        trials = self._try([(f, c) for c in classifiers for f in features], settings)
        leaders = list(dict.fromkeys(trial.classifier for trial in trials))[:2] if combine else []
        for classifier in leaders:
            best = next(trial for trial in trials if trial.classifier == classifier)
            while len(best.features) < min(MOST_COMBINED, len(features)):
                unused = [f for f in features if f[0] not in best.features]
                candidate = self._try([(best.features + f, classifier) for f in unused], settings)[
                    0
                ]
                if candidate.loss > (1 - LEAST_GAIN) * best.loss:
                    break
                trials.append(best := candidate)
        return sorted(trials, key=lambda trial: trial.loss)

    def _try(
        self, pairs: list[tuple[tuple[str, ...], str]], settings: Sequence[float] | None
    ) -> list[Trial]:
        """Return the best setting's trial for each pair of features and classifier, best first."""

        def best(pair: tuple[tuple[str, ...], str]) -> Trial:
            features, classifier = pair
            matrix = np.mean([self._matrix(name, classifier) for name in features], axis=0)
            options = settings or (KS if classifier in NEIGHBOURS else CS)
            return min(self._trials(matrix, *pair, options), key=lambda trial: trial.loss)

        trials = progress(self._workers.map(best, pairs), "Cross-validating", len(pairs))
        return sorted(trials, key=lambda trial: trial.loss)

    def _compute_matrix(self, feature: str, classifier: str) -> Array:
        """Return one feature's distance matrix for k-NN, or its Gram matrix for an SVM."""
        block = self._blocks[feature]
        if distance := NEIGHBOURS.get(classifier):
            return distances(block, block, distance) / typical_distance(block, distance)
        return MeanKernel.scaled_to([block], SVMS[classifier])([block], [block])

    def _trials(
        self, matrix: Array, features: tuple[str, ...], classifier: str, settings: Sequence[float]
    ) -> Iterator[Trial]:
        targets, classes = self._targets, int(self._targets.max()) + 1
        every, weights = np.empty((len(settings), len(targets), classes)), balanced(targets)
        for fold in np.unique(self._folds):
            held, rest = self._folds == fold, self._folds != fold
            columns = matrix.compress(rest, axis=1)
            across, solver = columns[held], gram_solver(columns[rest])
            for scores, setting in zip(every, settings, strict=True):
                if classifier in NEIGHBOURS:
                    scores[held] = vote(across, targets[rest], classes, int(setting))
                else:
                    duals, biases = fit_svms(solver, targets[rest], classes, self._scheme, setting)
                    scores[held] = class_scores(across @ duals + biases, classes, self._scheme)
        for scores, setting in zip(every, settings, strict=True):
            sharpness, loss = fit_sharpness(scores, targets, weights)
            accuracy = float(np.average(scores.argmax(axis=1) == targets, weights=weights))
            yield Trial(features, classifier, setting, accuracy, loss, sharpness)
