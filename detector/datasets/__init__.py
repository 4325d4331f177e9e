"""Annotation files to samples, and detections to files."""
