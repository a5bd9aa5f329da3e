"""The tools, one folder each, and the table from which the shells and the worker learn of them.

A tool's folder has a `command.py`, and whichever of these it needs: `section.py` for an answer in
the TUI, the report and `compare`; `panel.py` for keys of its own; and `live/` for the half that
needs torch. They are imported by name when they are used, so this module imports none of them.
"""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Tool(NamedTuple):
    """A line of the table."""

    summary: str  # for `passviz --help`
    monitors_every_run: bool = False  # else its monitor runs only where a request has a task for it
    key: str = ""  # opens its `section.py` as a panel of the TUI
    cheap: bool = False  # its `asking` adds little to a recording, so a report asks by default


TOOLS = {
    "check": Tool("Name the pass behind a crash, a stale shape or wrong numbers."),
    "why": Tool("Show the condition that kept a pass or the partitioner from a node."),
    "bisect": Tool("Find the first pass, then the rewrite, that brings a fault."),
    "reduce": Tool("Shrink a model to the least that has the same fault."),
    "debug": Tool("Stop in pdb inside a pass, an iteration or a rewrite."),
    "delegation": Tool("List what is left on the CPU, and why.", key="8", cheap=True),
    "accuracy": Tool("Find the layers where quantization loses the accuracy.", key="9"),
    "size": Tool("Account for the program's bytes and its memory.", True, key="0", cheap=True),
}


def tool_module(tool: str, part: str) -> ModuleType:
    """Import one part of a tool, such as `command` or `live.monitor`."""
    return import_module(f"{__name__}.{tool}.{part}")


def tools_with(part: str) -> list[str]:
    """The tools that have a part such as `panel` or `section`. It imports none of them."""
    return [name for name in TOOLS if Path(__path__[0], name, f"{part}.py").exists()]
