"""`python -m detector` is `detect`."""

from detector.cli.main import main

main()
