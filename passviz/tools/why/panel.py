"""The TUI's keys for `passviz why`, and the tab that shows the latest answer."""

from __future__ import annotations

import asyncio
from functools import partial

from passviz.errors import InputError
from passviz.tools.why.from_trace import examine
from passviz.tools.why.lookup import Case
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Question
from passviz.tools.why.text import why_lines
from passviz.tui.handlers import panes
from passviz.tui.handlers.questions import allowed
from passviz.tui.keymap import Action, DrawerTab
from passviz.tui.listings.lines import Line, Listing, line
from passviz.tui.screen import MainScreen, ToolPanel


async def why(ui: MainScreen, by_the_pass: bool) -> None:
    trace, node = ui.navigator.trace, ui.node
    run = trace.pass_of(ui.navigator.step)
    if by_the_pass and run is None:
        raise InputError("Select a pass first, or press P to see why the node was not delegated.")
    step = ui.navigator.step
    iteration = step if step.kind == "iteration" else None
    case = Case(node, run, iteration=iteration) if by_the_pass else Case(node, None)
    answer = await ui.compute(examine, trace, case)
    if isinstance(answer, Question):
        if not await allowed(ui):
            return
        ui.drawer.put(
            "why", Listing([line((f"Re-running the lowering to trace {node.name}…", "muted"))])
        )
        panes.open_tab(ui, "why")
        try:
            rerun = ui.background.aside(why_request(trace.recipe, answer))
            answer = read_answer(await asyncio.wrap_future(rerun))
        finally:
            ui.drawer.put("why", None)
    ui.drawer.put("why", Listing(list(map(Line, why_lines(case, answer)))))
    panes.open_tab(ui, "why")


PANEL = ToolPanel(
    actions=[
        (
            Action("why", "w", "Why this pass did not change this node", {"graph": "why"}),
            partial(why, by_the_pass=True),
        ),
        (
            Action("why_not_delegated", "P", "Why this node was not delegated"),
            partial(why, by_the_pass=False),
        ),
    ],
    tabs=[
        DrawerTab(
            "why",
            "7",
            "The latest answer from why",
            "Select a node. Press w for why this pass did not change it, "
            "or P for why it was not delegated.",
        )
    ],
)
