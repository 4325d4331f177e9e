"""Writes a network as one standard ONNX graph, from an image to final boxes."""
