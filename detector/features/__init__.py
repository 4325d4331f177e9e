"""Feature extractors, which turn pixels into a grid of cells, and the image pyramid."""

from detector.features.channels import Channels
from detector.features.dalal_triggs import DalalTriggs
from detector.features.extractor import Extractor
from detector.features.hog import Hog
from detector.features.pixels import Grey

EXTRACTORS: dict[str, type[Extractor]] = {
    kind.name: kind for kind in (Hog, DalalTriggs, Channels, Grey)
}
"""The extractors, by their names in configs and model files."""
