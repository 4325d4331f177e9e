"""Says what a low held-out AP means, and which step would help most."""

from collections.abc import Callable

from detector.core.errors import counted
from detector.models.base import Detector

WEAK, USELESS = 0.8, 0.25  # held-out AP
ROUGH = 25  # held-out objects
ENOUGH_PHOTOS = 100  # with fewer, more photos gain more than a longer training does
RARE = 0.25  # of the mean number of objects in a class
MOST_NAMED = 3  # classes


def verdict(model: Detector, command: Callable[[str], str]) -> str | None:
    """`command` gives the command that trains on the same data with a named config."""
    held = model.card["held_out"]
    if held.get("ap", 1) >= WEAK:
        return None
    judged = (
        "That is weak." if held["ap"] >= USELESS else "This model is useless: it is mostly wrong."
    )
    if held["objects"] < ROUGH:
        judged += " (On so few objects, the figure is rough.)"
    return f"{judged} {_next_step(model, command)}"


def _next_step(model: Detector, command: Callable[[str], str]) -> str:
    card = model.card
    method, counts = card["config"]["method"], card["objects_by_label"]
    if method == "templates":
        return f"A pretrained network's features usually do far better:\n  {command('best')}"
    aps, usual = card["held_out"]["ap_by_label"], card["objects"] / len(counts)
    weak = sorted((label for label in aps if aps[label] < WEAK), key=aps.__getitem__)
    rare = [label for label in weak if counts[label] < RARE * usual]
    if card["images"] < ENOUGH_PHOTOS or rare == weak:
        named = ", ".join(f"'{label}' (AP {aps[label]:.2f})" for label in weak[:MOST_NAMED])
        which = f", above all of {named}" * (len(weak) < len(counts))
        return f"It has learned from {counted(card['images'], 'photo')}: label more{which}."
    if method == "transfer":
        step = f"With this many photos, a longer training helps:\n  {command('finetune')}"
    else:
        step = "Look for wrong and missing boxes with `detect eval --out`, and label more photos."
    named = ", ".join(f"'{label}' ({counts[label]})" for label in rare[:MOST_NAMED])
    return step + f"\nLabel more of the rare classes too: {named}." * bool(rare)
