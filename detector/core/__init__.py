"""Types and plumbing that every other folder shares."""
