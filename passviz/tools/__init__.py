"""The tools, one per folder, and the table that lists them for the CLI, the TUI and the worker.

A tool's folder has a `command.py`, and any of these that it needs: `section.py` for its results in
the TUI, the report and `compare`; `panel.py` for its own keys; and `live/` for the part that needs
torch. They are imported by name on first use, so this module imports none of them.
"""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Tool(NamedTuple):
    """One entry of the table of tools."""

    summary: str  # for `passviz --help`
    # Otherwise its monitor runs only when the request has a task for it.
    monitors_every_run: bool = False
    key: str = ""  # the TUI key that opens its `section.py` as a panel
    # Its `asking` adds little to a recording's time, so reports include it by default.
    cheap: bool = False


TOOLS = {
    "check": Tool("Find the pass that causes a crash, a stale shape or wrong numbers."),
    "why": Tool("Show why a pass or the partitioner rejected a node."),
    "bisect": Tool("Find the pass, then the rewrite, that introduces a fault."),
    "reduce": Tool("Shrink a model to the smallest one with the same fault."),
    "fuzz": Tool("Search for models on which a pass goes wrong, near those that it handles."),
    "debug": Tool("Stop in pdb inside a pass, an iteration or a rewrite."),
    "delegation": Tool("List the ops that are not delegated, and why.", key="8", cheap=True),
    "profile": Tool("Time each op of the program, and trace it to its cause.", key="H"),
    "accuracy": Tool("Find the layers that lose accuracy to quantization.", key="9"),
    "size": Tool("Break down the program's file size and memory use.", True, key="0", cheap=True),
}


def tool_module(tool: str, part: str) -> ModuleType:
    """Import one part of a tool, such as `command` or `live.monitor`."""
    return import_module(f"{__name__}.{tool}.{part}")


def tools_with(part: str) -> list[str]:
    """Return the tools that have a part such as `panel` or `section`, without importing them."""
    return [name for name in TOOLS if Path(__path__[0], name, f"{part}.py").exists()]
