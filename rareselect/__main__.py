"""`python -m rareselect` is the `rareselect` command."""

from rareselect.cli import main

main()
