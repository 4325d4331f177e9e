"""What a run leaves behind: records, the journal and exports."""
