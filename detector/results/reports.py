"""The files of `eval --out`, for a detector or a classifier."""

from detector.core.guard import FileSet, Kind

_NAME = "part of an earlier report by detect"
_PLOT = rb"\x89PNG.{0,200}Matplotlib"
_STARTS = {
    "metrics.json": rb'\{\n  "(name": .*?\n  "protocol|accuracy": .*?\n  "recall|error_km)": ',
    "pr.csv": rb"threshold,precision,recall,fppi,label,model\r",
    "confusion.csv": rb"true \\ predicted,",
    "report.html": rb"<!doctype html>.*?<title>Detection report</title>",
    **dict.fromkeys(("pr.png", "miss_rate.png", "roc.png", "confusion.png"), _PLOT),
}
REPORT = FileSet({file: Kind.starting(_NAME, start) for file, start in _STARTS.items()})
