"""Matrices to classifiers. No images here."""
