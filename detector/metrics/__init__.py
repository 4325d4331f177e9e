"""Detections and samples to curves and figures."""
