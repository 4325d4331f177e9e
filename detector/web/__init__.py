"""The local page, in its three uses. Like `cli`, it is a thin layer over the library."""
