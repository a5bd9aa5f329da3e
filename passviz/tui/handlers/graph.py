"""Handles the graph pane: its views, moving within and between graphs, and following nodes."""

from __future__ import annotations

from functools import partial

from passviz.analysis.diff import changed_graphs
from passviz.analysis.lineage import follow
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import exists_at, graph_path, orphans
from passviz.errors import InputError
from passviz.render.diagram import Direction, Mode
from passviz.render.text.blame import event_line
from passviz.tui.dialogs.questions import ChoiceDialog
from passviz.tui.listings.reports import place_of
from passviz.tui.listings.step_facts import unapplied
from passviz.tui.screen import MainScreen
from passviz.tui.state.navigation import Place
from passviz.tui.widgets.graph_pane import Form


def flip(ui: MainScreen) -> None:
    ui.navigator.view_side(not ui.navigator.before or ui.graph.form != "diagram")
    ui.graph.form = "diagram"


def toggle_form(ui: MainScreen, form: Form) -> None:
    ui.graph.form = "diagram" if ui.graph.form == form else form


def toggle_mode(ui: MainScreen, mode: Mode) -> None:
    if ui.graph.form == "code":
        ui.graph.form = "diagram"
    ui.graph.set_mode("all" if ui.graph.diagram.mode == mode else mode)


def move(ui: MainScreen, direction: Direction) -> None:
    ui.graph.diagram.move(direction)


def toggle_fold(ui: MainScreen) -> None:
    ui.graph.diagram.toggle_fold()


def next_match(ui: MainScreen) -> None:
    navigator = ui.navigator
    step = owning_step(navigator.trace, navigator.step)
    left = unapplied(navigator.trace, step)
    if not left:
        raise InputError("This pass has no unapplied matches. Press s to see the applied ones.")
    firsts = [match.nodes[0] for match in left]
    index = (firsts.index(ui.node.id) + 1) % len(left) if ui.node.id in firsts else 0
    match = left[index]
    ui.go_to(Place(step.id, match.graph, match.nodes[0], navigator.before))
    pattern = f": {match.pattern}" if match.pattern else ""
    ui.notice.say(f"Unapplied match {index + 1} of {len(left)}{pattern}")


def enter_subgraph(ui: MainScreen) -> None:
    """Enter the subgraph of the selected node or of its inputs. If there are several, ask which."""
    navigator, node, diagram = ui.navigator, ui.node, ui.graph.diagram
    holders = [node] if node.subgraph else filter(None, map(diagram.node, node.inputs))
    inner = [holder.subgraph for holder in holders if holder.subgraph in navigator.trace.graphs]
    if not inner:
        raise InputError(f"{node.name} has no subgraph. Look for », or press g to list all graphs.")
    if len(inner) > 1:
        ui.spawn(partial(_choose_among, ui, [graph for graph in inner if graph]))
    elif inner[0]:
        navigator.view_graph(inner[0])


def leave_subgraph(ui: MainScreen) -> None:
    navigator = ui.navigator
    info = navigator.trace.graphs.get(navigator.graph or 0)
    if info is None or not info.parent:
        raise InputError("This graph has no parent graph.")
    navigator.view_graph(info.parent)


async def choose_graph(ui: MainScreen) -> None:
    trace, step = ui.navigator.trace, ui.navigator.step
    await _choose_among(ui, [graph for graph in trace.graphs if exists_at(trace, graph, step)])


async def follow_node(ui: MainScreen, forwards: bool) -> None:
    trace, node = ui.navigator.trace, ui.node
    event = await ui.compute(follow, trace, node.id, ui.navigator.step, forwards)
    if event is None:
        ui.notice.say(f"No {'later' if forwards else 'earlier'} step touches {node.name}.")
    else:
        ui.go_to(place_of(event))
        ui.notice.say(event_line(trace, event).plain)


async def _choose_among(ui: MainScreen, graphs: list[int]) -> None:
    trace, step, current = ui.navigator.trace, ui.navigator.step, ui.navigator.graph
    if not graphs:
        raise InputError("This step has no graph.")
    remarks = dict.fromkeys(changed_graphs(trace, step), "  changed by this step")
    remarks |= dict.fromkeys(orphans(trace, step), "  orphaned")
    options = [graph_path(trace, graph) + remarks.get(graph, "") for graph in graphs]
    at = graphs.index(current) if current in graphs else 0
    chosen = await ui.ask(ChoiceDialog("Graphs", options, at=at))
    if chosen is not None and graphs[chosen] in ui.navigator.trace.graphs:
        ui.navigator.view_graph(graphs[chosen])
