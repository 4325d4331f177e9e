"""Trains single-stage networks: `best`, `finetune`, and the bundled ones from scratch.

Read `trainer` first. Only `autograd` needs PyTorch.
"""
