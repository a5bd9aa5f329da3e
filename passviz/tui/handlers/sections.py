"""Handles the drawer tab of each tool that has a `section.py`. See `render.section`."""

from __future__ import annotations

from passviz.render.section import Section
from passviz.tools import Tool, tool_module
from passviz.trace import Trace
from passviz.tui.handlers import running
from passviz.tui.handlers.questions import allowed
from passviz.tui.keymap import DrawerTab
from passviz.tui.listings.reports import section_listing
from passviz.tui.screen import MainScreen


def tab_of(name: str, tool: Tool) -> DrawerTab:
    waiting = "This appears when the lowering ends."
    return DrawerTab(name, tool.key, tool.summary.removesuffix("."), waiting, stays_open=True)


def rerun_action(tool: str) -> str:
    return f"record_{tool}"


async def fill(ui: MainScreen, tool: str) -> None:
    trace = ui.runs.shown.trace
    if trace is None or ui.runs.running:
        ui.drawer.put(tool, None)
        return
    section = await ui.compute(_section, tool, trace, ui.drawer.room)
    listing = await ui.compute(section_listing, trace, section, rerun_action(tool))
    ui.drawer.put(tool, listing)


async def run_again(ui: MainScreen, tool: str) -> None:
    """Run again, recording the tool's data. Later runs record it too while the tab is open."""
    if await allowed(ui):
        asking = tool_module(tool, "section").asking
        # If the tool rejects the request, raise now, before later runs are affected.
        asking(ui.runs.request)
        ui.runs.askings[tool] = asking
        running.start(ui)


def _section(tool: str, trace: Trace, width: int) -> Section:
    section: Section = tool_module(tool, "section").section(trace, width)
    return section
