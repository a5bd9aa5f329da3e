"""Connects the keymap to its handlers, and adds the keys and tabs of each tool.

A tool that has a `key` gets a drawer tab for its `section.py`. To add anything else, a tool defines
a `ToolPanel` named `PANEL` in its `panel.py`.
"""

from __future__ import annotations

from functools import partial

from passviz.tools import TOOLS, tool_module, tools_with
from passviz.tui.handlers import panes, progress, running, sections
from passviz.tui.handlers.table import HANDLERS
from passviz.tui.keymap import build_keymap
from passviz.tui.screen import Handler, ToolPanel, Wiring


def load_wiring() -> Wiring:
    panels: list[ToolPanel] = [tool_module(name, "panel").PANEL for name in tools_with("panel")]
    with_sections = [name for name in tools_with("section") if TOOLS[name].key]
    actions = [pair for panel in panels for pair in panel.actions]
    tabs = [tab for panel in panels for tab in panel.tabs]
    tabs += [sections.tab_of(name, TOOLS[name]) for name in with_sections]
    keymap = build_keymap([action for action, _ in actions], tabs)
    handlers: dict[str, Handler] = {
        **{t.action.name: partial(panes.toggle_tab, tab=t.name) for t in keymap.tabs.values()},
        **{sections.rerun_action(n): partial(sections.run_again, tool=n) for n in with_sections},
        **HANDLERS,
        **{action.name: handler for action, handler in actions},
    }
    return Wiring(
        keymap,
        handlers,
        fillers={name: partial(sections.fill, tool=name) for name in with_sections},
        on_start=running.begin,
        on_progress=progress.take,
        on_run_end=[panel.on_run_end for panel in panels if panel.on_run_end],
    )
