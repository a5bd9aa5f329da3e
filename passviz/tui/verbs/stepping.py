"""Moving through the steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passviz.analysis import breakpoints
from passviz.analysis.search import parse_query
from passviz.analysis.select import failure, find_step
from passviz.errors import InputError
from passviz.render.labels import op_text
from passviz.tui.dialogs.choice import Choice
from passviz.tui.dialogs.prompt import Prompt
from passviz.tui.state import walk
from passviz.tui.state.navigation import Verb
from passviz.tui.state.place import Place

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


def next_change(ui: Debugger) -> None:
    _follow(ui, walk.next_change, f"No later step changed the graph{_so_far(ui)}.")


def previous_change(ui: Debugger) -> None:
    _follow(ui, walk.previous_change, "No earlier step changed the graph.")


def step_into(ui: Debugger) -> None:
    _follow(ui, walk.into, f"This is the last step{_so_far(ui)}.")


def step_over(ui: Debugger) -> None:
    _follow(ui, walk.over, f"No step follows this one{_so_far(ui)}.")


def step_out(ui: Debugger) -> None:
    _follow(ui, walk.out, "This step is at the top level.")


def step_back(ui: Debugger) -> None:
    if not ui.navigator.back():
        ui.notice.say("This is the first step.")


def go_to_the_end(ui: Debugger) -> None:
    """To the failure or, without one, to the pass that ran last."""
    trace = ui.navigator.trace
    step = failure(trace) or trace.pass_of(trace.steps[-1]) or trace.steps[-1]
    ui.go_to(Place(step.id, node=step.error.node if step.error else None))


async def go_to_step(ui: Debugger) -> None:
    if text := await ui.ask(Prompt("Go to step", hint="an id, a pass name, Name#K or a key")):
        ui.go_to(Place(find_step(ui.navigator.trace, text).id))


async def edit_breakpoints(ui: Debugger) -> None:
    node, present = ui.node, list(ui.breakpoints)
    offered = [breakpoints.on_touch(node), breakpoints.on_reshape(node)]
    options = [
        "Stop at a step that inserts an op…",
        *(f"Stop at a step that {point.description}" for point in offered),
        *(f"Remove: {point.description}" for point in present),
    ]
    chosen = await ui.ask(Choice("Breakpoints", options))
    if chosen is None:
        return
    if chosen > len(offered):
        gone = present[chosen - len(offered) - 1]
        ui.breakpoints = [point for point in ui.breakpoints if point != gone]
        return
    if chosen:
        point = offered[chosen - 1]
    elif text := await ui.ask(Prompt("Stop at a step that inserts", f"op:{op_text(node)}")):
        point = breakpoints.on_insertion(parse_query(text))
    else:
        return
    ui.breakpoints = list(dict.fromkeys([*ui.breakpoints, point]))
    ui.notice.say(f"c runs on, and C runs back, to a step that {point.description}.")


async def run_on(ui: Debugger) -> None:
    await _run_to_a_breakpoint(ui, backwards=False)


async def run_back(ui: Debugger) -> None:
    await _run_to_a_breakpoint(ui, backwards=True)


async def _run_to_a_breakpoint(ui: Debugger, backwards: bool) -> None:
    trace, step, points = ui.navigator.trace, ui.navigator.step, ui.breakpoints
    if not points:
        raise InputError("There are no breakpoints. Press B to set one.")
    stop = await ui.compute(breakpoints.next_stop, trace, step, points, backwards)
    if stop is None:
        wanted = " or ".join(point.description for point in points)
        ui.notice.say(f"No {'earlier' if backwards else 'later'} step {wanted}.")
    else:
        ui.go_to(Place(stop.step.id, stop.graph, stop.node.id))
        ui.notice.say(f"Breakpoint: this step {stop.breakpoint.description}.")


def _follow(ui: Debugger, verb: Verb, at_the_end: str) -> None:
    if not ui.navigator.follow(verb):
        ui.notice.say(at_the_end)


def _so_far(ui: Debugger) -> str:
    return " so far" if ui.runs.running else ""
