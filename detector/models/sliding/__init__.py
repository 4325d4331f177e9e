"""The sliding-window detector: templates, such as HOG with a linear SVM, on an image pyramid."""
