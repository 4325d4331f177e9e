"""Small convolutional networks: their weights as plain arrays, and running them."""
