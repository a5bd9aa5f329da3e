"""Handles moving between steps, and breakpoints."""

from __future__ import annotations

from functools import partial

from passviz.analysis import breakpoints
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.search import parse_query
from passviz.analysis.select import failure, step_reference
from passviz.errors import InputError
from passviz.render.labels import op_text
from passviz.tui.dialogs.questions import ChoiceDialog, PromptDialog
from passviz.tui.dialogs.search import StepSearch
from passviz.tui.listings.hits import step_hits
from passviz.tui.screen import MainScreen
from passviz.tui.state import walk
from passviz.tui.state.navigation import Place, Walk


def next_change(ui: MainScreen) -> None:
    _go_to_a_change(ui, walk.next_change, "later", _so_far(ui))


def previous_change(ui: MainScreen) -> None:
    _go_to_a_change(ui, walk.previous_change, "earlier")


def _go_to_a_change(ui: MainScreen, to: walk.ToChange, when: str, so_far: str = "") -> None:
    navigator = ui.navigator
    if navigator.follow(partial(to, with_meta=ui.stops_at_meta)):
        return
    if to(navigator.levels, navigator.cursor, with_meta=True):
        ui.notice.say(f"The {when} steps changed only metadata{so_far}. Press a to include them.")
    else:
        ui.notice.say(f"No {when} step changed the graph{so_far}.")


def toggle_meta_stops(ui: MainScreen) -> None:
    ui.stops_at_meta = not ui.stops_at_meta
    ui.notice.say(f"n and p {'stop at' if ui.stops_at_meta else 'skip'} metadata-only steps.")


def step_into(ui: MainScreen) -> None:
    _follow(ui, walk.into, f"This is the last step{_so_far(ui)}.")


def step_over(ui: MainScreen) -> None:
    _follow(ui, walk.over, f"No step follows this one{_so_far(ui)}.")


def step_out(ui: MainScreen) -> None:
    _follow(ui, walk.out, "This step is at the top level.")


def step_back(ui: MainScreen) -> None:
    if not ui.navigator.back():
        ui.notice.say("This is the first step.")


def go_to_the_end(ui: MainScreen) -> None:
    """Go to the failure or, if there is none, to the last pass that ran."""
    trace = ui.navigator.trace
    step = failure(trace) or owning_step(trace, (trace.focused_steps or trace.steps)[-1])
    ui.go_to(Place(step.id, node=step.error.node if step.error else None))


async def go_to_step(ui: MainScreen) -> None:
    dialog = StepSearch(
        ui.colours,
        lambda text: step_hits(ui.navigator.trace, text),
        lambda place: step_reference(ui.navigator.trace, ui.navigator.trace.step(place.step)),
    )
    hits = await ui.ask_about_this_run(dialog)
    if hits and (place := hits.lines[hits.cursor or 0].place):
        ui.go_to(place)


async def edit_breakpoints(ui: MainScreen) -> None:
    node, trace, present = ui.node, ui.navigator.trace, list(ui.breakpoints)
    offered = [breakpoints.on_touch(node, trace), breakpoints.on_reshape(node, trace)]
    options = [
        "Stop at a step that inserts an op…",
        *(f"Stop at a step that {point.description}" for point in offered),
        *(f"Remove: {point.description}" for point in present),
    ]
    chosen = await ui.ask(ChoiceDialog("Breakpoints", options))
    if chosen is None:
        return
    if chosen > len(offered):
        gone = present[chosen - len(offered) - 1]
        ui.breakpoints = [point for point in ui.breakpoints if point != gone]
        return
    if chosen:
        point = offered[chosen - 1]
    elif text := await ui.ask(PromptDialog("Stop at a step that inserts", f"op:{op_text(node)}")):
        point = breakpoints.on_insertion(parse_query(text))
    else:
        return
    ui.breakpoints = list(dict.fromkeys([*ui.breakpoints, point]))
    ui.notice.say(f"Press c (or C to go backwards) to find a step that {point.description}.")


async def run_to_a_breakpoint(ui: MainScreen, backwards: bool) -> None:
    trace, step, points = ui.navigator.trace, ui.navigator.step, ui.breakpoints
    if not points:
        raise InputError("There are no breakpoints. Press B to set one.")
    stop = await ui.compute(breakpoints.next_stop, trace, step, points, backwards)
    if stop is None:
        wanted = " or ".join(point.description for point in points)
        lost = [point for point in points if breakpoints.lacks_node(trace, point)]
        absent = " A breakpoint's node is not in this run." if lost else ""
        ui.notice.say(f"No {'earlier' if backwards else 'later'} step {wanted}.{absent}")
    else:
        ui.go_to(Place(stop.step.id, stop.graph, stop.node.id))
        ui.notice.say(f"Breakpoint: this step {stop.breakpoint.description}.")


def _follow(ui: MainScreen, walk_to: Walk, at_the_end: str) -> None:
    if not ui.navigator.follow(walk_to):
        ui.notice.say(at_the_end)


def _so_far(ui: MainScreen) -> str:
    return " so far" if ui.runs.running else ""
