"""Switch files and their precedence. Imports only `errors` and `files` of passviz."""

from passviz.switches.entries import ALL, option_text, parse_option
from passviz.switches.file import SwitchFile, read_switch_file, write_switch_file
from passviz.switches.rules import Decision, Switches

__all__ = [
    "ALL",
    "Decision",
    "SwitchFile",
    "Switches",
    "option_text",
    "parse_option",
    "read_switch_file",
    "write_switch_file",
]
