"""The files of `eval --out`. A detector's report and a classifier's never replace each other."""

from detector.core.guard import FileSet, Kind, starts_with

_PLOT = rb"\x89PNG.{0,200}Matplotlib"
_SHARED = {"confusion.csv": rb"true \\ predicted,", "confusion.png": _PLOT, "pr.png": _PLOT}


def _report(name: str, starts: dict[str, bytes]) -> FileSet:
    return FileSet({file: Kind(name, starts_with(s)) for file, s in (starts | _SHARED).items()})


DETECTOR_REPORT = _report(
    "part of a detector's report",
    {
        "metrics.json": rb'\{\n  "name": .*?\n  "protocol": ',
        "pr.csv": rb"threshold,precision,recall,fppi,label,model\r",
        "count_errors.csv": rb"image,label,true,found,error\r",
        "report.html": rb"<!doctype html>.*?<title>Detection report</title>",
        "miss_rate.png": _PLOT,
    },
)
CLASSIFIER_REPORT = _report(
    "part of a classifier's report",
    {"metrics.json": rb'\{\n  "(accuracy": .*?\n  "recall|error_km)": ', "roc.png": _PLOT},
)
