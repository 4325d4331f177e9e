"""The outputs of a run: records, the journal, exports and pictures."""
