"""Trains a single-stage network from scratch. Only `modules` and `descent` need PyTorch."""
