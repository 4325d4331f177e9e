"""`detect eval`: a model or a detections file against labels."""
