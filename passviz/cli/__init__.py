"""The command line: `commands/` has one file each, and the rest is what they share.

Imports anything of the viewing side.
"""

from passviz.cli.group import COMMANDS, main

__all__ = ["COMMANDS", "main"]
