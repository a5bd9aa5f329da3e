"""Handles searching, listing loops and inserted ops, and showing a node's history."""

from __future__ import annotations

from passviz.analysis.insertions import insertions_by_op
from passviz.analysis.search import parse_query
from passviz.errors import InputError
from passviz.render.text.catalogue import inserted_kind_line
from passviz.tui.dialogs.questions import ChoiceDialog, PromptDialog
from passviz.tui.dialogs.search import NodeSearch
from passviz.tui.handlers import panes
from passviz.tui.listings.hits import hits_in_graph, hits_in_trace, insertion_hits, loop_hits
from passviz.tui.listings.lines import Listing
from passviz.tui.listings.reports import history_listing
from passviz.tui.screen import MainScreen


async def find(ui: MainScreen, everywhere: bool) -> None:
    if ui.switches.has_focus and not everywhere:
        await _filter_switches(ui)
        return

    # These read the trace on each call, because steps may still be arriving.
    def in_this_graph(text: str) -> Listing:
        return hits_in_graph(ui.navigator.trace, ui.navigator.place, parse_query(text))

    def in_all_steps(text: str) -> Listing:
        return hits_in_trace(ui.navigator.trace, parse_query(text))

    scopes = [("this graph", in_this_graph), ("all steps", in_all_steps)]
    hits = await ui.ask_about_this_run(
        NodeSearch(ui.colours, dict(scopes[:: -1 if everywhere else 1]))
    )
    if hits is not None:
        ui.drawer.put("search", hits)
        next_hit(ui, 0)


async def list_loops(ui: MainScreen) -> None:
    hits = await ui.compute(loop_hits, ui.navigator.trace)
    if not hits.lines:
        raise InputError("No fixpoint loop changed the graph.")
    _list(ui, hits)


async def list_insertions(ui: MainScreen) -> None:
    trace = ui.navigator.trace
    kinds = list((await ui.compute(insertions_by_op, trace)).items())
    if not kinds:
        raise InputError("No step inserted an op.")
    options = [inserted_kind_line(trace, op, found).plain for op, found in kinds]
    chosen = await ui.ask_about_this_run(ChoiceDialog("Inserted ops", options))
    if chosen is not None:
        _list(ui, insertion_hits(trace, *kinds[chosen]))


def _list(ui: MainScreen, hits: Listing) -> None:
    ui.drawer.put("search", hits)
    panes.open_tab(ui, "search", focus=True)
    next_hit(ui, 0)


def next_hit(ui: MainScreen, by: int) -> None:
    hits = ui.drawer.listing_of("search")
    if hits is None:
        raise InputError("Search first: / in this graph, or F across all steps.")
    index = ((hits.cursor or 0) + by) % len(hits.lines)
    ui.drawer.put("search", hits._replace(cursor=index))
    hit = hits.lines[index]
    if hit.place:
        ui.go_to(hit.place)
    if ui.drawer.tab != "search":
        ui.notice.say(f"{index + 1:,} of {len(hits.lines):,} (; for the next): {hit.text.plain}")


async def blame(ui: MainScreen) -> None:
    if ui.drawer.tab == "blame" and ui.drawer.has_focus:
        panes.open_tab(ui, None)
        return
    ui.drawer.put("blame", await ui.compute(history_listing, ui.navigator.trace, ui.node))
    panes.open_tab(ui, "blame", focus=True)


async def _filter_switches(ui: MainScreen) -> None:
    was, hint = ui.switches.filter, "part of a name, or: on, off, changed, idle, required"
    text = await ui.ask(PromptDialog("Filter the passes", was, hint, ui.switches.set_filter))
    ui.switches.set_filter(was if text is None else text)
