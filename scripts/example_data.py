"""Draws a small labelled set to try things on: `python -m scripts.example_data FOLDER`.

FOLDER gets `train/`, `test/` and a small `first/` with VOC labels for two kinds of sign, `more/`
with no labels, `kinds/` with one folder of crops for each, and `photo.jpg` and `clip.mp4` from
scikit-image's astronaut.
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np
import skimage.data
from PIL import Image

SIZE = 320, 240
BACKDROPS = ("coffee", "rocket", "chelsea", "brick", "grass")


def backdrop(rng, photos):
    photo = photos[rng.integers(len(photos))]
    y, x = (rng.integers(side - need) for side, need in zip(photo.shape, SIZE[::-1], strict=False))
    return photo[y : y + SIZE[1], x : x + SIZE[0]].copy()


def photos():
    return [
        np.asarray(Image.fromarray(getattr(skimage.data, n)()).convert("RGB")) for n in BACKDROPS
    ]


def draw_sign(canvas, kind, x, y, side, rng):
    """A "stop" is a ring with a bar; a "yield" is a triangle; an "arrow" points right."""

    def at(*shares):
        return (np.reshape(shares, (-1, 2)) * side + (x, y)).round().astype(np.int32)

    ink, paper = rng.integers(0, 90, 3).tolist(), rng.integers(180, 256, 3).tolist()
    thick = max(side // 9, 2)
    if kind == "stop":
        centre = at(0.5, 0.5)[0].tolist()
        cv2.circle(canvas, centre, side // 2, ink, -1, cv2.LINE_AA)
        cv2.circle(canvas, centre, side // 2 - thick, paper, -1, cv2.LINE_AA)
        cv2.polylines(canvas, [at(0.27, 0.5, 0.73, 0.5)], False, ink, thick, cv2.LINE_AA)
        return
    outline = at(0.05, 0.05, 0.95, 0.05, 0.5, 0.95)
    if kind == "arrow":
        outline = at(0, 0.35, 0.5, 0.35, 0.5, 0, 1, 0.5, 0.5, 1, 0.5, 0.65, 0, 0.65)
    cv2.fillPoly(canvas, [outline], paper, cv2.LINE_AA)
    cv2.polylines(canvas, [outline], True, ink, thick, cv2.LINE_AA)


def scene(rng, backdrops, kinds):
    """An image, and its objects as (label, x1, y1, x2, y2)."""
    canvas, objects = backdrop(rng, backdrops), []
    for half, kind in enumerate(rng.permutation(np.resize(kinds, 2))):
        side = int(rng.integers(48, 100))
        x = half * SIZE[0] // 2 + int(rng.integers(4, SIZE[0] // 2 - side - 4))
        y = int(rng.integers(4, SIZE[1] - side - 4))
        draw_sign(canvas, kind, x, y, side, rng)
        objects.append((str(kind), x, y, x + side, y + side))
    return canvas, objects


def voc(objects, size=SIZE):
    boxes = "".join(
        f"  <object>\n    <name>{label}</name>\n"
        f"    <bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>\n  </object>\n"
        for label, x1, y1, x2, y2 in objects
    )
    stated = f"  <size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    return f"<annotation>\n{stated}{boxes}</annotation>\n"


def write_signs(folder, count, seed, kinds=("stop", "yield"), crops=None):
    rng, backdrops = np.random.default_rng(seed), photos()
    folder.mkdir(parents=True)
    for number in range(count):
        canvas, objects = scene(rng, backdrops, kinds)
        Image.fromarray(canvas).save(folder / f"{number:03d}.jpg", quality=92)
        (folder / f"{number:03d}.xml").write_text(voc(objects))
        for label, *box in objects if crops else ():
            (crops / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(canvas).crop(box).save(crops / label / f"{number:03d}.jpg")


def write_clip(path, frames, rate=10):
    """Losslessly enough for tests."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", rate, {"crf": "14", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            output.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
                )
            )
        output.mux(stream.encode(None))


def main(folder):
    write_signs(folder / "train", 24, seed=0, crops=folder / "kinds" / "train")
    write_signs(folder / "test", 12, seed=1, crops=folder / "kinds" / "test")
    write_signs(folder / "first", 6, seed=2)
    write_signs(folder / "more", 6, seed=3)
    for labels in (folder / "more").glob("*.xml"):
        labels.unlink()
    astronaut = skimage.data.astronaut()
    Image.fromarray(astronaut).save(folder / "photo.jpg", quality=92)
    write_clip(folder / "clip.mp4", [astronaut[:320, 3 * n : 3 * n + 400] for n in range(20)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
