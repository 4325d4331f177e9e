"""`detect label`: how much work the drafts save, and how quick the page is."""

import json
import shutil
import time

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from detector.core.boxes import as_boxes, iou
from detector.labelling.assistant import Assistant
from detector.labelling.folder import LabelFolder
from detector.labelling.label_file import Box, Labels
from detector.results.label_files import labelme_document, labelme_shape
from scripts import browser
from scripts.bench_objects import chosen, samples_of, scores_on_test
from scripts.harness import main

PHOTOS = 26
CLOSE, SAME_OBJECT = 0.7, 0.5  # IoU: a draft is left as it is from the first, and else is moved

# The milliseconds from a key until the page has drawn the state in which this is true.
TIMED = """([key, test]) => new Promise((resolve) => {
  const text = () => document.getElementById("name").textContent;
  const hint = () => document.getElementById("hint").textContent;
  const [before, started] = [text(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  const ready = () => test === null || (text() !== before && hint().includes(test));
  const drawn = () => setTimeout(() => resolve(performance.now() - started));
  const look = () => (ready() ? drawn() : requestAnimationFrame(look));
  requestAnimationFrame(look);
})"""


def corrected(drafts, truth):
    """Return the boxes that a user leaves, and how many they add, delete, move and relabel."""
    overlaps = iou(as_boxes([draft.box for draft in drafts]), truth.boxes)
    pairs = zip(*linear_sum_assignment(overlaps * (overlaps > SAME_OBJECT), True), strict=True)
    pairs = {col: row for row, col in pairs if overlaps[row, col] > SAME_OBJECT}
    close = {col: drafts[row].box for col, row in pairs.items() if overlaps[row, col] >= CLOSE}
    boxes = [Box.of(close.get(n, box), truth.labels[n]) for n, box in enumerate(truth.boxes)]
    relabelled = sum(drafts[row].label != truth.labels[col] for col, row in pairs.items())
    edits = len(boxes) - len(pairs), len(drafts) - len(pairs), len(pairs) - len(close), relabelled
    return tuple(boxes), np.array(edits)


def unlabelled(samples, folder):
    folder.mkdir()
    for sample in samples:
        shutil.copy(sample.path, folder)
    return folder


def edits(scratch):
    """The user takes the photos that the page offers, and is slower than each training."""
    for name in chosen(("raccoon", "blood")):
        truth = {sample.path.name: sample for sample in samples_of(name, "train")}
        folder = LabelFolder(unlabelled(truth.values(), scratch / name))
        assistant, made, drawn = Assistant(folder, None, ()), np.zeros(4, int), 0
        for count in range(1, PHOTOS + 1):
            (number,) = assistant.suggested(1)
            boxes, more = corrected(assistant.draft(number), truth[folder.name_of(number)])
            folder.save(number, Labels(), Labels(boxes, done=True))
            made, drawn = made + more, drawn + len(boxes)
            if assistant.is_due():
                assistant.train()
                print(
                    f"{name}, {count} photos: mAP {scores_on_test(name, assistant.model)[0]:.3f}, "
                    f"{made.sum()} edits for {drawn} boxes ({made.sum() / drawn:.2f}); "
                    f"added, deleted, moved and relabelled: {made.tolist()}",
                    flush=True,
                )
        whole = sum(len(sample.boxes) for sample in truth.values())
        print(f"{name}: all {len(truth)} photos have {whole} boxes")


def report(title, page, key, test, count=15, pause=1.0):
    times = []
    for _ in range(count):
        time.sleep(pause)
        times.append(page.evaluate(TIMED, [key, test]))
    print(f"{title}: median {np.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True)


def during_training(scratch):
    """Each photo is accepted after a second, so that the model is always training."""
    samples = samples_of("blood", "train")[:60]
    folder = LabelFolder(unlabelled(samples, scratch / "blood"))
    for number in range(3):
        folder.save(number, Labels(), Labels(corrected([], samples[number])[0], done=True))
    with browser.tab() as page, browser.serving("label", folder.path) as process:
        page.goto(process.address)
        page.locator("#hint", has_text="drafted").wait_for(timeout=120_000)
        report("The next photo, with its draft", page, "Enter", "drafted", 25)
        assert "It is learning" in page.locator("#model").inner_text()


def large(scratch):
    """10,000 photos, of which the first has 1,000 boxes, and the next three have 50 megapixels."""
    small = samples_of("blood", "train")[0].path
    shutil.copy(small, scratch / "00000.jpg")
    Image.open(small).resize((8160, 6120)).save(scratch / "00001.jpg", quality=90)
    for number in range(2, 10_000):
        (scratch / f"{number:05}.jpg").hardlink_to(scratch / f"0000{int(number < 4)}.jpg")
    corners = np.random.default_rng(0).uniform(0, (600, 440), (1000, 2)).round()
    shapes = [labelme_shape([x, y, x + 30, y + 30], "cell") for x, y in corners.tolist()]
    (scratch / "00000.json").write_text(
        json.dumps(labelme_document(shapes, "00000.jpg", (640, 480)))
    )
    with browser.tab() as page:
        started = time.perf_counter()
        with browser.serving("label", scratch) as process:
            page.goto(process.address)
            page.locator("#hint", has_text="Drag").wait_for()
            print(f"From the command to the first photo: {time.perf_counter() - started:.1f} s")
            page.locator("#list").evaluate("list => list.scrollTop = 0")
            page.locator("#list .item", has_text="00000.jpg").click()
            page.locator("#name", has_text="00000.jpg").wait_for()
            page.keyboard.press("s")
            report("Moving one of 1,000 boxes", page, "ArrowRight", None, pause=0.2)
            report("The next photo of 50 megapixels", page, "d", "Drag", 3, pause=2)
            report("Zooming in on it", page, "+", None, 5)
            report("The next photo of 10,000", page, "d", "Drag", pause=0.3)


if __name__ == "__main__":
    main(edits, during_training, large)
