"""The command line. Each command has a file in `commands/`, and the rest is shared by them."""

from passviz.cli.group import COMMANDS, main

__all__ = ["COMMANDS", "main"]
