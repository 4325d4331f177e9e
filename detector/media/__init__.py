"""Images and video in and out: the only code that knows file formats for pixels."""
