"""Searching, and asking for a node's history or why it was left alone."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from passviz.errors import InputError
from passviz.tools.why.from_trace import Case, examine
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Question
from passviz.tools.why.text import why_lines
from passviz.tui.dialogs.prompt import Prompt
from passviz.tui.dialogs.search import Search
from passviz.tui.listings.history import history_listing
from passviz.tui.listings.hits import hits_in_graph, hits_in_trace
from passviz.tui.listings.lines import Line, Listing, line
from passviz.tui.verbs import panes
from passviz.tui.verbs.consent import allowed

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def find(ui: Debugger, everywhere: bool) -> None:
    if ui.switches.has_focus and not everywhere:
        await _filter_switches(ui)
        return
    trace, here = ui.navigator.trace, ui.navigator.place
    scopes = [
        ("this graph", partial(hits_in_graph, trace, here)),
        ("all steps", partial(hits_in_trace, trace)),
    ]
    hits = await ui.ask(Search(ui.colours, dict(scopes[:: -1 if everywhere else 1])))
    if hits is not None and ui.navigator.trace.recipe is trace.recipe:
        ui.drawer.put("search", hits)
        next_hit(ui, 0)


def next_hit(ui: Debugger, by: int) -> None:
    hits = ui.drawer.listing_of("search")
    if hits is None:
        raise InputError("Search first: / in this graph, or F across all steps.")
    index = ((hits.cursor or 0) + by) % len(hits.lines)
    ui.drawer.put("search", hits._replace(cursor=index))
    hit = hits.lines[index]
    if hit.place:
        ui.go_to(hit.place)
    ui.notice.say(f"{index + 1:,} of {len(hits.lines):,} (; for the next): {hit.text.plain}")


async def blame(ui: Debugger) -> None:
    if ui.drawer.tab == "blame" and ui.drawer.has_focus:
        panes.open_tab(ui, None)
        return
    ui.drawer.put("blame", await ui.compute(history_listing, ui.navigator.trace, ui.node))
    panes.open_tab(ui, "blame", focus=True)


async def _filter_switches(ui: Debugger) -> None:
    was, hint = ui.switches.filter, "part of a name, or: on, off, changed, idle, required"
    text = await ui.ask(Prompt("Filter the passes", was, hint, ui.switches.set_filter))
    ui.switches.set_filter(was if text is None else text)


async def why(ui: Debugger, by_the_pass: bool) -> None:
    trace, node = ui.navigator.trace, ui.node
    run = trace.pass_of(ui.navigator.step)
    if by_the_pass and run is None:
        raise InputError("Go to a pass to ask it. P asks the partitioner from anywhere.")
    case = Case(node, run if by_the_pass else None)
    answer = await ui.compute(examine, trace, case)
    if isinstance(answer, Question):
        if not await allowed(ui):
            return
        ui.drawer.put("why", Listing([line((f"Running again to watch {node.name}…", "muted"))]))
        panes.open_tab(ui, "why")
        try:
            rerun = ui.background.aside(why_request(trace.recipe, answer))
            answer = read_answer(await asyncio.wrap_future(rerun))
        finally:
            ui.drawer.put("why", None)
    ui.drawer.put("why", Listing(list(map(Line, why_lines(case, answer)))))
    panes.open_tab(ui, "why")
