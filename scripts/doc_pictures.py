"""Draws the pictures of the README and of docs/hog.md, on our example signs and on public-domain
photos that scikit-image and Matplotlib carry."""

import shutil
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import skimage.data
from matplotlib.cbook import get_sample_data
from PIL import Image

import detector
from detector.explain.writing import explain
from detector.viz.draw import sheet, with_boxes
from scripts import browser, example_data

IMAGES = Path("docs/images")


def save(name, image):
    image.thumbnail((1100, 1100), Image.Resampling.LANCZOS)
    image.save(IMAGES / name, quality=88)


def faces():
    hopper = np.array(Image.open(get_sample_data("grace_hopper.jpg")))[:512]
    photos = skimage.data.camera(), skimage.data.astronaut(), hopper
    row = np.hstack([Image.fromarray(p).convert("RGB").resize((280, 280)) for p in photos])
    save("found.jpg", Image.fromarray(detector.draw(row, detector.load("face").detect(row))))


def steps_of_hog(folder):
    example_data.main(folder)
    model, photo = detector.train(folder / "train", label="stop"), folder / "test" / "000.jpg"
    list(explain(model, folder, photo)), list(explain(model, folder, data=[folder / "train"]))
    for name, drawn in (
        ("hog", "000_hog"),
        ("template", "template_1"),
        ("hard-negatives", "support_vectors_1"),
    ):
        save(f"{name}.jpg", Image.open(folder / f"{drawn}.png"))
    pixels = np.array(Image.open(photo))
    boxes = model.scan(pixels).boxes
    before = with_boxes(pixels, boxes, [""] * len(boxes), [1] * len(boxes))
    after = detector.draw(pixels, model.detect(pixels))
    captions = f"the {len(boxes)} windows that fire", "after suppression and the threshold"
    save("nms.jpg", Image.fromarray(sheet([before, after], captions)))


def labelling(folder):
    """The page, once its model has learned from the example's first photos."""
    shutil.copytree(folder / "first", signs := folder / "signs")
    for photo in sorted((folder / "train").glob("*.jpg"))[6:]:
        shutil.copy(photo, signs)
    window = {"width": 1180, "height": 640}
    with browser.tab(viewport=window) as page, browser.serving("label", "signs", cwd=folder) as it:
        page.goto(it.address)
        page.locator("#hint", has_text="drafted").wait_for(timeout=120_000)
        save("label.jpg", Image.open(BytesIO(page.screenshot())).convert("RGB"))


if __name__ == "__main__":
    faces()
    with TemporaryDirectory() as scratch:
        steps_of_hog(Path(scratch))
        labelling(Path(scratch))
