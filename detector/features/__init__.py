"""Pixels to cell grids, pyramids and descriptors."""
