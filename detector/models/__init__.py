"""The detectors. `base` says what they all offer, and `store` loads them from files."""
