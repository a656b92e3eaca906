"""`python -m blemish`, which is the `blemish` command."""

from blemish.cli import main

main()
