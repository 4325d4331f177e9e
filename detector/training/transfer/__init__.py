"""Training on the features of a frozen, pretrained network: `--config best`."""
