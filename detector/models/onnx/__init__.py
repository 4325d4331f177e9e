"""Outside detectors: YOLO models, as their makers export them to ONNX."""
