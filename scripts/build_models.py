"""Rebuilds the bundled files: `python -m scripts.build_models [NAME...]`, or `make models`."""

import logging
import resource
import sys
import time
from dataclasses import replace

import numpy as np

import detector
from detector.core import archive
from detector.explain import hoggles
from detector.learn.sparse import learn_pairs
from detector.media.images import read_image
from detector.metrics.protocols import score_label
from detector.model.store import BUNDLED
from scripts.sets import FDDB_TEST, FDDB_TRAIN, INRIA

PEOPLE = INRIA, "INRIA Person, Train", INRIA, "INRIA Person, Test", "Dalal and Triggs, 2005"
FACES = FDDB_TRAIN, "FDDB folds 1-6", FDDB_TEST, "FDDB folds 7-8", "Jain and Learned-Miller, 2010"
MODELS = {
    "person": ("person", PEOPLE),
    "person-hog": ("hog", PEOPLE),
    "person-opencv": ("person-opencv", PEOPLE),
    "face": ("face", FACES),
    "face-hog": ("face-hog", FACES),
}


def build_model(name):
    config, (train, train_name, test, test_name, credit) = MODELS[name]
    started = time.perf_counter()
    model = detector.train(train, config=config)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: trained in {time.perf_counter() - started:.0f} s; peak so far {peak:.2f} GB")
    result = detector.evaluate(test, model, positives_only=True)
    figures = {"protocol": result.protocol, "ap": result.ap, "images": result.images}
    if model.labels == ("person",):
        caltech = score_label(result.samples, result.detections, "person", "caltech")
        figures["caltech_miss_rate"] = caltech.curve.log_average_miss_rate()
    card = {**model.card, "trained_on": train_name, "credit": credit, "tests": {test_name: figures}}
    # They run on all kinds of picture, not only on those of the set that chose a threshold.
    replace(model, card=card, threshold=0.5).save(BUNDLED / f"{name}.npz")
    print(f"{name}: {figures}")


def dictionary_pairs(kind):
    photos = map(read_image, sorted((INRIA / "Train").glob("*/*.[jp][pn]g")))
    return hoggles.training_pairs(hoggles.INVERTIBLE[kind], photos, 100, np.random.default_rng(0))


def build_dictionary(kind):
    dictionary = learn_pairs(*dictionary_pairs(kind), 1536, 256, 0.12, 6, np.random.default_rng(0))
    archive.save(hoggles.dictionary_path(kind), dictionary, hoggles.KINDS)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("detector").setLevel(logging.INFO)
    for name in sys.argv[1:] or [*MODELS, *(f"hoggles-{kind}" for kind in hoggles.INVERTIBLE)]:
        if name.startswith("hoggles-"):
            build_dictionary(name.removeprefix("hoggles-"))
        else:
            build_model(name)
