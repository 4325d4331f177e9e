"""Classifiers for crops and whole scenes: `train`, `load` and `evaluate`."""

from detector.core.errors import explaining_imports

with explaining_imports():
    from detector.classify.evaluation import evaluate
    from detector.classify.model import Classifier, Predictions, load
    from detector.classify.training import train

__all__ = ["Classifier", "Predictions", "evaluate", "load", "train"]
