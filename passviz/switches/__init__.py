"""Switch files and their precedence. Imports only `errors` and `files` of passviz."""

from passviz.switches.rules import ALL, Decision, Switches

__all__ = ["ALL", "Decision", "Switches"]
