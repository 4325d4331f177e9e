"""Reading labelled data sets: label files in any supported format become checked samples."""
