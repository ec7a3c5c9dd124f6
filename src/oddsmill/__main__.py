"""`python -m oddsmill`."""

from oddsmill.cli import main

main()
