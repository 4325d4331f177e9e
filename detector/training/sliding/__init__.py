"""Trains a sliding-window detector with hard-negative mining. Start at `trainer.py`."""
