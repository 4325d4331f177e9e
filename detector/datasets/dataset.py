"""Checked samples, and an account of all that did not become one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from detector.core.detections import UNNAMED
from detector.core.errors import DetectError, listing, suggestion
from detector.core.parsing import Id
from detector.core.sample import Sample


@dataclass(frozen=True, eq=False)
class Dataset:
    samples: Sequence[Sample]
    formats: Sequence[str] = ()
    splits: Mapping[Path, str] = field(default_factory=dict)
    """By image, where the set has several."""
    sizes: Mapping[Path, tuple[int, int]] = field(default_factory=dict)
    unreadable: Mapping[Path, str] = field(default_factory=dict)
    """Why, by image. One whose boxes do not depend on its size is still a sample."""
    unlabelled: Sequence[Path] = ()
    """Images that no label file mentions. They are never mined and never scored."""
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Whatever else is not used, under a heading that says why."""
    errors: Sequence[str] = ()
    """Faults in the labels."""
    image_ids: Mapping[Id, Path] = field(default_factory=dict)
    categories: Mapping[Id, str] = field(default_factory=dict)

    @cached_property
    def labels(self) -> list[str]:
        return sorted({label for s in self.samples for label in s.labels[~s.ignore].tolist()})

    def require_sound(self) -> "Dataset":
        if self.errors:
            raise DetectError(listing(self.errors))
        return self

    def require_images(self) -> "Dataset":
        """Fail with the real cause, before something else notices that there is nothing to use."""
        if self.unreadable and all(sample.path in self.unreadable for sample in self.samples):
            raise DetectError(
                listing(list(self.unreadable.values()))
                + "\nNo labelled image could be found and read. If the images are elsewhere, "
                "name their folder too."
            )
        return self

    def only(self, label: str | None) -> "Dataset":
        """With the boxes of one class. Boxes that have no name take this one."""
        if label is None:
            return self
        if self.labels == [UNNAMED]:
            samples = [replace(s, labels=np.full(len(s.labels), label)) for s in self.samples]
        elif label in self.labels:
            samples = [sample.select(sample.labels == label) for sample in self.samples]
        else:
            raise DetectError(f"No box is labelled '{label}'. {suggestion(label, self.labels)}")
        return replace(self, samples=samples)

    def account(self, most: int) -> list[str]:
        """What is left out, and why, with the first `most` of each kind named."""
        unlabelled = {"Images with no label file (not used)": list(map(str, self.unlabelled))}
        return under_headings(unlabelled | dict(self.left_out), most)


def under_headings(kinds: Mapping[str, Sequence[str]], most: int) -> list[str]:
    """A heading that ends in a full stop counts for itself."""
    return [
        heading
        if heading.endswith(".")
        else "\n".join(
            [f"{heading}: {len(items)}", *(f"  {item}" for item in items[:most])]
            + [f"  ... and {len(items) - most} more"] * (len(items) > most)
        )
        for heading, items in kinds.items()
        if items
    ]
