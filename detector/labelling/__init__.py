"""The work of `detect label`: a folder's labels, a model that drafts more, and a clip's frames."""
