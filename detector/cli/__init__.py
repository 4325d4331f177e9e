"""The `detect` command: one file per subcommand. It only parses and prints."""
