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
from detector.models.store import BUNDLED
from scripts.sets import FDDB_TEST, FDDB_TRAIN, INRIA

PEOPLE = INRIA, "INRIA Person, Train", INRIA, "INRIA Person, Test", "Dalal and Triggs, 2005"
FACES = (
    FDDB_TRAIN,
    "FDDB folds 1-6",
    FDDB_TEST,
    "FDDB folds 7-8",
    "Jain and DenseFeatures-Miller, 2010",
)
MODELS = {
    "person": (None, PEOPLE),
    "person-hog": ("person-hog", PEOPLE),
    "person-opencv": ("person-opencv", PEOPLE),
    "face": (None, FACES),
    "face-hog": ("face-hog", FACES),
}
"""Each one's config, or None for a network of scripts/networks, and its data."""
MORE_DATA = {
    "person": (
        "; hazy_people; model-labelled boxes and outlines",
        "; GitHub YoungYoung619/pedestrian-detection-in-hazy-weather",
    ),
    "face": (
        "; masked_faces, train; INRIA Person's backgrounds",
        "; GitHub jolignier/face-mask-dataset-ilc-2021; Dalal and Triggs, 2005",
    ),
}


def build_model(name):
    config, (train, *_) = MODELS[name]
    started = time.perf_counter()
    if config:
        model = detector.train(train, config=config)
    else:
        from scripts.networks import recipes, training  # only these need PyTorch

        model = training.train(recipes.RECIPES[name])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: trained in {time.perf_counter() - started:.0f} s; peak so far {peak:.2f} GB")
    bundle(name, model)


def bundle(name, model):
    _, train_name, test, test_name, credit = MODELS[name][1]
    more_data, more_credit = MORE_DATA.get(name, ("", ""))
    train_name, credit = train_name + more_data, credit + more_credit
    # INRIA leaves smaller people unlabelled.
    min_size = 100 if name == "person" else None
    result = detector.evaluate(test, model, positives_only=True, min_size=min_size)
    test_name += f", from {min_size} px" if min_size else ""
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
