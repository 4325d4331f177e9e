"""Templates, the scan and the model file."""
