"""From labelled samples to a detector."""
