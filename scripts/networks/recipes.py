"""What differs between the bundled networks."""

from collections.abc import Callable
from dataclasses import dataclass

from detector.training.transfer.plan import Plan
from scripts.networks import photos


@dataclass(frozen=True)
class Scan:
    """Chosen on the held-out photos and on MOT16-11. See `Nms` and `RoiHead`."""

    reject_below: tuple[float, float]
    """Log odds: of the first stage's candidates, and of those that go to the RoI head."""
    share: float
    """Of the score, that comes from the first stage."""
    iou: float
    overlap: float
    soft: float = 0.0
    size_penalty: tuple[float, float] = (1.0, 0.0)
    min_sizes: tuple[float, ...] = ()
    """The least and the greatest default, if it goes by the picture's size."""


@dataclass(frozen=True)
class Recipe:
    label: str
    material: Callable[[], photos.Material]
    height: float
    """Each level finds objects of this many pixels to twice that."""
    aspect: float
    min_size: float
    view: tuple[int, int]
    """The size of the scenes that the first stage learns from."""
    crop: tuple[int, int]
    context: float
    roll: float
    """In degrees, at most."""
    coarsest: float
    """The most that the RoI head's crops are enlarged."""
    pasted: float
    """The share of objects that are cutouts, on another photo."""
    neighbours: float
    """The share of the others that get a cutout in front."""
    covered: float
    """The share with something else in front,"""
    cut: float
    """and the share that the picture's edge cuts."""
    faint: tuple[float, float]
    """What comes off the score of an object that is all hidden, and of one with a rough box."""
    steps: tuple[int, int]
    """Of the first stage, and of the RoI head."""
    scan: Scan

    @property
    def bodies(self):
        return self.label == "person"

    @property
    def plan(self):
        size = self.height * self.aspect**0.5
        return Plan((self.label,), size, self.aspect, self.height / self.min_size, 0, 0)


RECIPES = {
    "person": Recipe(
        label="person",
        material=photos.people,
        height=36,
        aspect=0.38,
        min_size=54,
        view=(96, 112),
        crop=(48, 96),
        context=1.28,
        roll=12,
        coarsest=2,
        pasted=0.25,
        neighbours=0.12,
        covered=0.15,
        cut=0.1,
        faint=(0.6, 0.25),
        steps=(12000, 17000),
        scan=Scan(
            reject_below=(-2.2, -1.3),
            share=0.4,
            iou=0.45,
            overlap=0.8,
            soft=0.15,
            size_penalty=(100, 0.9),
            min_sizes=(32, 100),
        ),
    ),
    "face": Recipe(
        label="face",
        material=photos.faces,
        height=20,
        aspect=0.68,
        min_size=27,
        view=(80, 80),
        crop=(48, 64),
        context=1.45,
        roll=55,
        coarsest=3.2,
        pasted=0,
        neighbours=0.1,
        covered=0.3,
        cut=0.17,
        faint=(0.3, 0),
        steps=(15000, 16000),
        scan=Scan(reject_below=(-1.6, -1.6), share=0.4, iou=0.4, overlap=0.85),
    ),
}
