"""How many objects crossed a line or stood in a zone, and for how long."""
