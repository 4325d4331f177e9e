"""Compatibility with OpenCV 4's HOG: its `HOGDescriptor`, and its files."""

from detector.core.errors import explaining_imports

with explaining_imports():
    from detector.opencv.descriptor import HOGDescriptor

__all__ = ["HOGDescriptor"]
