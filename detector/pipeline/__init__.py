"""The one pipeline behind `detect run` and `detect count`. Start at `run.py`."""
