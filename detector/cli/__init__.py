"""The `detect` command: one file a subcommand. It only parses and prints."""
