"""Metrics, which compare detections with ground truth and give curves and figures."""
