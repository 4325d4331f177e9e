"""Trains a two-stage detector on a frozen, pretrained backbone. Start at `trainer.py`."""
