"""One table of features, classifiers and multi-class schemes on scenes8 and CBCL."""

import time

from detector import classify
from scripts import sets
from scripts.harness import main

ROWS = [
    {},
    {"multiclass": "one-vs-one"},
    {"features": "network", "classifier": "linear"},
    *(
        {"features": name, "classifier": "rbf"}
        for name in ("hog", "gist", "colour", "textons", "lines")
    ),
    *({"features": "pixels", "classifier": name} for name in ("linear", "poly", "rbf")),
    *({"features": "gist", "classifier": name} for name in ("linear", "poly", "intersection")),
    {"features": "gist", "classifier": "rbf", "multiclass": "one-vs-one"},
    *({"features": "gist", "classifier": name, "k": 5} for name in ("knn", "knn-l1", "knn-chi2")),
    {"classifier": "pyramid-match"},
    {"classifier": "spatial-pyramid"},
]


def table(_):
    print(
        "| Features | Classifier | Scheme | scenes8 accuracy | CBCL ROC AUC |"
        "\n|---|---|---|---|---|"
    )
    with sets.cbcl() as cbcl:
        for row in ROWS:
            cells, scheme = [], row.get("multiclass", "one-vs-all")
            for folder, figure in ((sets.DATA / "scenes8", "accuracy"), (cbcl, "roc_auc")):
                if folder == cbcl and "multiclass" in row:  # two classes need one SVM either way
                    cells.append("same")
                    continue
                started = time.perf_counter()
                model = classify.train(folder, **row)
                chosen = " ({}, {}; {:.0f} s)".format(
                    *model.card["table"][0][:2], time.perf_counter() - started
                )
                cells.append(
                    f"{classify.evaluate(folder, model)[figure]:.3f}"
                    + ("" if "classifier" in row else chosen)
                )
            features = row.get("features") or (
                model.describer.names[0] if "classifier" in row else "chosen"
            )
            names = [features, row.get("classifier", "chosen"), "k = 5" if "k" in row else scheme]
            print("|", " | ".join(names + cells), "|", flush=True)


if __name__ == "__main__":
    main(table)
