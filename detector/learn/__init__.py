"""Learners, which fit classifiers to matrices and know nothing of images."""
