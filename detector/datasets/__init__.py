"""Label files to samples."""
