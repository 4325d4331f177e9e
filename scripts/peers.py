"""The peers, in an environment of their own with OpenCV 4, dlib, onnxruntime and OpenVINO.

Each network runs on whichever of those two runtimes is the faster for it, at each input size.

Reads pickled (function name, arguments) from standard input and writes back pickled results.
"""

import os
import pickle
import sys
import time
from collections import Counter
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from timeit import timeit

import cv2
import dlib
import numpy as np

# Neither runtime may report its use to its makers. OpenVINO does so from its converter.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
onnxruntime, openvino = map(import_module, ("onnxruntime", "openvino"))

cv2.setNumThreads(1)
HOG = cv2.HOGDescriptor()
HOG.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
HAAR = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
DLIB = dlib.get_frontal_face_detector()
WEIGHTS = Path(os.environ.get("DETECTOR_DATA", "data"), "peers")
YOLO_IOU, YUNET_IOU = 0.45, 0.3
YOLO_ANCHORS = {16: [(7, 17), (20, 50), (45, 99)], 32: [(64, 187), (123, 211), (227, 264)]}
CHOSEN = Counter()
"""How often each runtime was the faster, by network."""


def _on_onnxruntime(path, shape):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for side, size in zip("hw", shape[2:], strict=True):
        options.add_free_dimension_override_by_name(side, size)
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda blob: session.run(None, {name: blob})


def _on_openvino(path, shape):
    """At its default precision, which is bfloat16 on a CPU that has it."""
    core = openvino.Core()
    (model := core.read_model(path)).reshape(list(shape))
    options = {"INFERENCE_NUM_THREADS": 1}
    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # it would still ask for bfloat16, and fail
        options["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda blob: request.infer(blob, share_inputs=True, share_outputs=True).to_tuple()


@lru_cache(64)
def _fastest(file, shape):
    """Each is compiled for this one shape, as a change of size costs a network time."""
    runs = {
        "onnxruntime": _on_onnxruntime(WEIGHTS / file, shape),
        "OpenVINO": _on_openvino(WEIGHTS / file, shape),
    }
    blob = np.random.default_rng(0).random(shape, np.float32)
    rounds = [[timeit(partial(run, blob), number=1) for run in runs.values()] for _ in range(7)]
    name = list(runs)[np.median(rounds, axis=0).argmin()]
    CHOSEN[file, name] += 1
    return runs[name]


def runtimes():
    return dict(CHOSEN)


def _outputs(file, blob):
    return _fastest(file, blob.shape)(blob)


def _suppressed(centres, sides, scores, least, most_iou):
    rects = np.hstack([centres - sides / 2, sides])
    rows = np.array(cv2.dnn.NMSBoxes(rects.tolist(), scores.tolist(), least, most_iou), int)
    return rects[rows], scores[rows]


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _yolo(side, rgb, least=0.5):
    """With the picture's longer side at `side` pixels."""
    original, parts = np.array(rgb.shape[1::-1]), []
    size = 32 * np.rint(original * side / original.max() / 32).clip(1).astype(int)
    blob = cv2.dnn.blobFromImage(rgb, 1 / 255, size.tolist())
    for maps in _outputs("yolo-fastest-1.1_body.onnx", blob):
        stride, maps = size[0] // maps.shape[3], maps.reshape(3, 6, *maps.shape[2:])
        anchor, y, x = (maps[:, 4] > np.log(least / (1 - least))).nonzero()
        rows = maps[anchor, :, y, x]
        centres = (np.column_stack([x, y]) + _sigmoid(rows[:, :2])) * stride
        sides = np.exp(rows[:, 2:4]) * np.array(YOLO_ANCHORS[stride])[anchor]
        parts.append((centres * original / size, sides * original / size, _sigmoid(rows[:, 4])))
    return _suppressed(*map(np.concatenate, zip(*parts, strict=True)), least, YOLO_IOU)


def _fastest_det(rgb, least=0.5):
    blob, size = cv2.dnn.blobFromImage(rgb, 1 / 255, (352, 352), 0, True), rgb.shape[1::-1]
    maps = _outputs("FastestDet.onnx", blob)[0][0]
    scores = maps[0] ** 0.6 * maps[5] ** 0.4
    y, x = (scores > least).nonzero()
    centres = (np.column_stack([x, y]) + np.tanh(maps[1:3, y, x].T)) / 22
    sides = _sigmoid(maps[3:5, y, x].T)
    return _suppressed(centres * size, sides * size, scores[y, x], least, YOLO_IOU)


def _yunet(rgb, least=0.5):
    """At the picture's own size, padded to multiples of 32."""
    padded = cv2.copyMakeBorder(rgb, 0, -len(rgb) % 32, 0, -rgb.shape[1] % 32, cv2.BORDER_CONSTANT)
    maps, parts = _outputs("yunet_any_size.onnx", cv2.dnn.blobFromImage(padded, swapRB=True)), []
    for n, stride in enumerate((8, 16, 32)):
        scores = np.sqrt((maps[n] * maps[3 + n]).clip(0, 1)).ravel()
        (cells,) = (scores > least).nonzero()
        boxes, (y, x) = maps[6 + n][0, cells], np.divmod(cells, padded.shape[1] // stride)
        centres = (np.column_stack([x, y]) + boxes[:, :2]) * stride
        parts.append((centres, np.exp(boxes[:, 2:]) * stride, scores[cells]))
    return _suppressed(*map(np.concatenate, zip(*parts, strict=True)), least, YUNET_IOU)


NETWORKS = {
    "Yolo-Fastest 640": partial(_yolo, 640),
    "Yolo-Fastest 320": partial(_yolo, 320),
    "FastestDet": _fastest_det,
    "YuNet": _yunet,
}
USUAL = NETWORKS | {
    "OpenCV HOG": lambda rgb: HOG.detectMultiScale(rgb, winStride=(8, 8), scale=1.05),
    "dlib": lambda rgb: DLIB(rgb, 1),
    "OpenCV Haar": lambda rgb: HAAR.detectMultiScale(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)),
}


def seconds(name, images):
    started = time.perf_counter()
    for image in images:
        USUAL[name](image)
    return time.perf_counter() - started


def candidates(name, rgb):
    """x, y, width and height, and scores, with the threshold low enough for a whole curve."""
    if name in NETWORKS:
        rects, scores = NETWORKS[name](rgb, 0.01)
    elif name == "OpenCV HOG":
        rects, scores = HOG.detectMultiScale(rgb, -0.5, (8, 8), (16, 16), 1.05, 0)
    elif name == "dlib":
        found, scores, _ = DLIB.run(rgb, 1, -1.0)
        rects = [(r.left(), r.top(), r.width(), r.height()) for r in found]
    else:
        rects, scores = HAAR.detectMultiScale2(
            cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), minNeighbors=1
        )
    return np.reshape(rects, (-1, 4)).tolist(), np.ravel(scores).tolist()


def dlib_trainer_seconds(labels, output):
    """With the options of dlib's own example."""
    options = dlib.simple_object_detector_training_options()
    options.add_left_right_image_flips, options.C, options.num_threads = True, 5, 2
    started = time.perf_counter()
    dlib.train_simple_object_detector(labels, output, options)
    return time.perf_counter() - started


def video_loop(path):
    cv2.setNumThreads(2)
    capture = cv2.VideoCapture(path)
    while (frame := capture.read()[1]) is not None:
        USUAL["OpenCV HOG"](frame)
    cv2.setNumThreads(1)


if __name__ == "__main__":
    while request := sys.stdin.buffer.peek(1) and pickle.load(sys.stdin.buffer):
        pickle.dump(globals()[request[0]](*request[1:]), sys.stdout.buffer)
        sys.stdout.flush()
