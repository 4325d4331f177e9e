"""`detect run`: sources in; records, pictures and label files out."""
