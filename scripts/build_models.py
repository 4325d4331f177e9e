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

INRIA_CREDIT, FDDB_CREDIT = "Dalal and Triggs, 2005", "Jain and Learned-Miller, 2010"
SHARED_CREDIT = (
    f"Yang, Luo, Loy and Tang (WIDER FACE); {FDDB_CREDIT}; {INRIA_CREDIT}; ImageNet's photographers"
)
TESTS = {"person": (INRIA, "INRIA Person, Test"), "face": (FDDB_TEST, "FDDB folds 7-8")}
MODELS = {
    "person": (
        "person-network",
        "CrowdHuman, capston, falls and INRIA Train; WIDER FACE, FDDB folds 1-6 and ImageNet "
        "samples, with model-labelled people",
        f"Shao and others (CrowdHuman); siwookim and Laifi on Roboflow; {SHARED_CREDIT}",
    ),
    "person-hog": ("person-hog", "INRIA Person, Train", INRIA_CREDIT),
    "person-opencv": ("person-opencv", "INRIA Person, Train", INRIA_CREDIT),
    "face": (
        "face-network",
        "WIDER FACE, FDDB folds 1-6 and masked_faces; INRIA's backgrounds and ImageNet samples",
        f"{SHARED_CREDIT}; GitHub jolignier/face-mask-dataset-ilc-2021",
    ),
    "face-hog": ("face-hog", "FDDB folds 1-6", FDDB_CREDIT),
}
"""Each one's config, its training data, and who made those."""


def build_model(name):
    """A network takes over an hour, so an interrupted build goes on from its checkpoint."""
    data, started = FDDB_TRAIN if name == "face-hog" else INRIA, time.perf_counter()
    if name in ("person", "face"):
        from scripts import training_sets  # only these need PyTorch

        photos = training_sets.people() if name == "person" else training_sets.faces()
        data = training_sets.written(name, photos)
    model = detector.train(data, f"out/{name}.npz", config=MODELS[name][0], resume=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: trained in {time.perf_counter() - started:.0f} s; peak so far {peak:.2f} GB")
    bundle(name, model)


def bundle(name, model):
    (_, trained_on, credit), (test, test_name) = MODELS[name], TESTS[model.labels[0]]
    # INRIA leaves smaller people unlabelled.
    min_size = 100 if name == "person" else None
    result = detector.evaluate(test, model, positives_only=True, min_size=min_size)
    test_name += f", from {min_size} px" if min_size else ""
    figures = {"protocol": result.protocol, "ap": result.ap, "images": result.images}
    if model.labels == ("person",):
        caltech = score_label(result.samples, result.detections, "person", "caltech")
        figures["caltech_miss_rate"] = caltech.curve.log_average_miss_rate()
    card = {**model.card, "trained_on": trained_on, "credit": credit, "tests": {test_name: figures}}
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
