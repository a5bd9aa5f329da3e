"""Reads and writes the switches that turn passes on or off, and decides which switch wins."""

from passviz.switches.entries import ALL, option_text, parse_option
from passviz.switches.file import SWITCH_FILE, SwitchFile, read_switch_file, write_switch_file
from passviz.switches.rules import Decision, Switches

__all__ = [
    "ALL",
    "SWITCH_FILE",
    "Decision",
    "SwitchFile",
    "Switches",
    "option_text",
    "parse_option",
    "read_switch_file",
    "write_switch_file",
]
