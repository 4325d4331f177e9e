"""`detect explain`: pictures of what a model sees."""
