"""Outside YOLO files beside a plain loop: mAP on coco128, and our time over the network's.

`DETECTOR_DATA` must hold `yolo`, `coco128` and `traffic`: see data/README.md.
"""

import shutil

import cv2
import numpy as np

import detector
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.metrics.protocols import score_labels
from detector.models.network.graph import _runtime
from scripts import sets
from scripts.harness import main, median_of, seconds

FILES = "yolov8n_int8.onnx", "yolov5n.onnx", "yolox_nano.onnx"
VEHICLES = ["car", "truck", "bus", "motorcycle"]


def with_names(scratch):
    """The three files, in a folder that also has the names that YOLOX lacks."""
    paths = [shutil.copy(sets.DATA / "yolo" / name, scratch) for name in FILES]
    (scratch / "coco.names").write_text("\n".join(detector.load(paths[0]).labels))
    return dict(zip(FILES, paths, strict=True))


class PlainLoop:
    """The slow, obvious way to run each file."""

    def __init__(self, path, labels):
        options = _runtime().SessionOptions()
        options.intra_op_num_threads = 1
        self.session, self.labels = _runtime().InferenceSession(path, options), np.array(labels)
        (given,) = self.session.get_inputs()
        self.side, self.yolox = given.shape[2], "yolox" in path
        self.dtype = np.float16 if "16" in given.type else np.float32

    def prepared(self, image):
        scale = self.side / max(image.shape)
        small = cv2.resize(image, None, fx=scale, fy=scale)
        top, left = (0, 0) if self.yolox else ((self.side - n) // 2 for n in small.shape[:2])
        canvas = np.full((self.side, self.side, 3), 114.0)
        canvas[top : top + len(small), left : left + small.shape[1]] = small
        canvas = canvas[:, :, ::-1] if self.yolox else canvas / 255
        return np.array(canvas.transpose(2, 0, 1)[None], self.dtype, order="C"), scale, (left, top)

    def network(self, batch):
        return self.session.run(None, {"images": batch})[0][0]

    def detect(self, image):
        batch, scale, corner = self.prepared(image)
        rows = self.network(batch).astype(float)
        rows = np.insert(rows.T, 4, 1, axis=1) if len(rows) == 84 else rows
        if self.yolox:
            grid = [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex((self.side // s,) * 2)]
            cells, strides = np.hsplit(np.array(grid), [2])
            rows[:, :2], rows[:, 2:4] = (
                (rows[:, :2] + cells) * strides,
                np.exp(rows[:, 2:4]) * strides,
            )
        scores, classes = rows[:, 4] * rows[:, 5:].max(axis=1), rows[:, 5:].argmax(axis=1)
        rects = np.hstack([rows[:, :2] - rows[:, 2:4] / 2 - corner, rows[:, 2:4]]) / scale
        kept = np.array(cv2.dnn.NMSBoxesBatched(rects, scores, classes, 0.001, 0.45), int)
        boxes = np.hstack([rects[kept, :2], rects[kept, :2] + rects[kept, 2:]])
        boxes = boxes.clip(0, image.shape[1::-1] * 2)
        return detector.Detections(boxes, scores[kept], self.labels[classes[kept]])


def coco(scratch):
    data = read_dataset(sets.DATA / "coco128" / "train")
    images = [read_image(sample.path) for sample in data.samples]
    for name, path in with_names(scratch).items():
        model = detector.load(path)
        plain = PlainLoop(path, model.labels)
        found = [model.detect(x, 0) for x in images], [plain.detect(x) for x in images]
        scores = (score_labels(data.samples, each, data.labels) for each in found)
        ours, theirs = (np.mean([score.ap for score in each]) for each in scores)
        times = [
            median_of(3, lambda: seconds(model.detect, x, 0), lambda: seconds(plain.network, batch))  # noqa: B023
            for x, batch in ((x, plain.prepared(x)[0]) for x in images[::2])
        ]
        whole, network = 1000 * np.mean(times, axis=0)
        print(
            f"{name}: mAP {ours:.3f}, plain loop {theirs:.3f}; {whole:.1f} ms, "
            f"{whole / network - 1:+.1%} over its network's {network:.1f} ms",
            flush=True,
        )


def tiles(scratch):
    """coco128 as two 4K mosaics, where each photo is at most 480 px wide."""
    data, mosaics, samples = read_dataset(sets.DATA / "coco128" / "train"), [], []
    for first in (0, 32):
        mosaic, parts = np.full((2160, 3840, 3), 114, np.uint8), []
        for n, sample in enumerate(data.samples[first : first + 32]):
            image, corner = read_image(sample.path), (n % 8 * 480, n // 8 * 540)
            small = cv2.resize(
                image,
                None,
                fx=(scale := 480 / max(image.shape)),
                fy=scale,
                interpolation=cv2.INTER_AREA,
            )
            mosaic[corner[1] :, corner[0] :][: len(small), : small.shape[1]] = small
            parts.append(sample.boxes[sample.labels == "person"] * scale + corner * 2)
        boxes = np.vstack(parts)
        mosaics.append(mosaic)
        samples.append(sets.labelled(boxes, "person", boxes[:, 3] - boxes[:, 1] < 24))
    model = detector.load(with_names(scratch)[FILES[0]])
    for min_size in (None, 48, 24):
        found = [model.detect(mosaic, 0, min_size) for mosaic in mosaics]
        time = seconds(model.detect, mosaics[0], 0, min_size)
        (score,) = score_labels(samples, found, ["person"])
        print(f"--min-size {min_size}: AP {score.ap:.3f}, {time:.2f} s")


def traffic(scratch):
    clip = sets.DATA / "traffic" / "input_video.mp4"
    lines = {str(y): (0, y, "100%", y) for y in (176, 200, 230, 260, 290)}
    for name, path in with_names(scratch).items():
        rows = detector.count(clip, path, label=VEHICLES, lines=lines)
        totals = {y: sum(r["in"] + r["out"] for r in rows if r["name"] == y) for y in lines}
        print(f"{name}: by the line's y, {totals}", flush=True)


if __name__ == "__main__":
    main(coco, tiles, traffic)
