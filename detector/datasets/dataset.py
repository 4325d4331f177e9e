"""A loaded data set: its checked samples, and a record of everything that was left out."""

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
    """The samples that `read_dataset` found, and what it could not use."""

    samples: Sequence[Sample]
    formats: Sequence[str] = ()
    splits: Mapping[Path, str] = field(default_factory=dict)
    """The split of each image, if the data set has splits."""
    sizes: Mapping[Path, tuple[int, int]] = field(default_factory=dict)
    unreadable: Mapping[Path, str] = field(default_factory=dict)
    """Why each image cannot be read. It stays a sample if its boxes do not depend on its size."""
    unlabelled: Sequence[Path] = ()
    """The images that no label file mentions. They are never mined and never scored."""
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Everything else that is not used, grouped under headings that say why."""
    errors: Sequence[str] = ()
    """One message for each error in the labels."""
    image_ids: Mapping[Id, Path] = field(default_factory=dict)
    categories: Mapping[Id, str] = field(default_factory=dict)

    @cached_property
    def labels(self) -> list[str]:
        """Return the sorted classes that have at least one box that is not ignored."""
        return sorted({label for s in self.samples for label in s.labels[~s.ignore].tolist()})

    def require_valid(self) -> "Dataset":
        """Raise if the labels have errors. Otherwise return this data set."""
        if self.errors:
            raise DetectError(listing(self.errors))
        return self

    def require_images(self) -> "Dataset":
        """Raise if no image can be read, so that a later step does not fail with a vaguer cause."""
        if self.unreadable and all(sample.path in self.unreadable for sample in self.samples):
            raise DetectError(
                listing(list(self.unreadable.values()))
                + "\nNo labelled image could be found and read. If the images are elsewhere, "
                "name their folder too."
            )
        return self

    def only(self, label: str | None) -> "Dataset":
        """Return a copy with only the boxes of one class. If no box has one, all get `label`."""
        if label is None:
            return self
        if self.labels == [UNNAMED]:
            samples = [replace(s, labels=np.full(len(s.labels), label)) for s in self.samples]
        elif label in self.labels:
            samples = [sample.select(sample.labels == label) for sample in self.samples]
        else:
            raise DetectError(f"No box is labelled '{label}'. {suggestion(label, self.labels)}")
        return replace(self, samples=samples)

    def describe_left_out(self, most: int) -> list[str]:
        """Describe what was left out and why, naming the first `most` items of each kind."""
        unlabelled = {"Images with no label file (not used)": list(map(str, self.unlabelled))}
        return under_headings(unlabelled | dict(self.left_out), most)


def under_headings(kinds: Mapping[str, Sequence[str]], most: int) -> list[str]:
    """Format each non-empty list as its heading, its length and its first `most` items.

    A heading that ends in a full stop is a complete message, and is shown alone.
    """
    sections = []
    for heading, items in kinds.items():
        if items:
            lines = [f"{heading}: {len(items)}", *(f"  {item}" for item in items[:most])]
            lines += [f"  ... and {len(items) - most} more"] * (len(items) > most)
            sections.append(heading if heading.endswith(".") else "\n".join(lines))
    return sections
