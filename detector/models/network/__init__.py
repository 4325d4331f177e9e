"""The two-stage network detector, and the small convolutional networks that it runs."""
