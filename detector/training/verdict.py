"""What a held-out AP means for the user."""

from detector.model.detector import Detector

WEAK, USELESS = 0.8, 0.25
FEW_OBJECTS = 25


def verdict(model: Detector, with_best: str) -> str | None:
    """None for a good model. `with_best` is how to train the same again with the config `best`."""
    ap = model.card["held_out"].get("ap", 1)
    if ap >= WEAK:
        return None
    judged = "That is weak." if ap >= USELESS else "This model is useless: it is mostly wrong."
    if model.card["held_out"]["objects"] < FEW_OBJECTS:
        judged += " (On so few objects, the figure is rough.)"
    if model.card["config"]["method"] == "transfer":
        return (
            f"{judged} Look for wrong and missing boxes with `detect check`, and label more photos."
        )
    return f"{judged} A pretrained network's features usually do far better:\n  {with_best}"
