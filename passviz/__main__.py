"""`python -m passviz`."""

from passviz.cli import main

main(prog_name="passviz")
