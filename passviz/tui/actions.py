"""The one table behind the keys, the footer, the help, the command palette and docs/keys.md."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from passviz.tui.dialogs.help import Help
from passviz.tui.dialogs.palette import palette
from passviz.tui.verbs import (
    cornering,
    finding,
    nodes,
    panes,
    running,
    sharing,
    stepping,
    switching,
    viewing,
)

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger

_KEY_LABELS = {
    "up": "↑", "down": "↓", "left": "←", "right": "→", "pageup": "pgup", "pagedown": "pgdn",
    "escape": "esc", "comma": ",",
}  # fmt: skip


@dataclass(frozen=True)
class Action:
    name: str
    keys: str  # separated by spaces
    verb: Callable[[Debugger], Awaitable[None] | None]
    help: str

    @property
    def key_labels(self) -> list[str]:
        return [_KEY_LABELS.get(key, key) for key in self.keys.split()]


def key_sections() -> dict[str, list[tuple[str, str]]]:
    return {
        title: [(" ".join(action.key_labels), action.help) for action in actions]
        for title, actions in GROUPS.items()
    }


async def _show_help(ui: Debugger) -> None:
    await ui.ask(Help(key_sections()))


def _show_palette(ui: Debugger) -> None:
    ui.app.push_screen(palette([(a.name, a.key_labels[0], a.help) for a in ACTIONS.values()]))


# fmt: off
_TABLE: dict[str, list[tuple[str, str, Callable[[Debugger], Awaitable[None] | None], str]]] = {
    "Stepping": [
        ("next_change", "n", stepping.next_change, "Next step that changed the graph"),
        ("previous_change", "p", stepping.previous_change, "Previous step that changed the graph"),
        ("step_into", "s", stepping.step_into, "Step into: iterations, then single rewrites"),
        ("step_over", "o", stepping.step_over, "Step over"),
        ("step_out", "f", stepping.step_out, "Step out, to the finished whole"),
        ("step_back", "backspace", stepping.step_back, "Step back, the way you came"),
        ("go_to_step", ":", stepping.go_to_step, "Go to a step by id, name or key"),
        ("go_to_the_end", "!", stepping.go_to_the_end, "Go to the failure, or to the last pass"),
        ("breakpoints", "B", stepping.edit_breakpoints, "Set or remove a breakpoint"),
        ("run_on", "c", stepping.run_on, "Continue to the next breakpoint"),
        ("run_back", "C", stepping.run_back, "Continue backwards to a breakpoint"),
    ],
    "Panes": [
        ("up", "up", partial(panes.move, direction="up"), "Up a row"),
        ("down", "down", partial(panes.move, direction="down"), "Down a row"),
        ("left", "left", partial(panes.move_sideways, direction="left"),
         "Step back; in the diagram, go left"),
        ("right", "right", partial(panes.move_sideways, direction="right"),
         "Step over; in the diagram, go right"),
        ("page_up", "pageup", partial(panes.move, direction="page_up"), "Up a page"),
        ("page_down", "pagedown", partial(panes.move, direction="page_down"), "Down a page"),
        ("first", "home", partial(panes.move, direction="first"), "To the top"),
        ("last", "end", partial(panes.move, direction="last"), "To the bottom"),
        ("choose", "enter", panes.choose, "Open or shut a row, or follow a link"),
        ("next_pane", "tab", partial(panes.next_pane, direction=1), "Focus the next pane"),
        ("previous_pane", "shift+tab", partial(panes.next_pane, direction=-1),
         "Focus the previous pane"),
        ("zoom", "Z", panes.zoom, "Zoom the focused pane to the whole screen"),
        ("close", "escape", panes.close, "Close a panel, or return to the steps"),
    ],
    "The graph": [
        ("flip", "b", viewing.flip, "Before or after the step"),
        ("side_by_side", "v", partial(viewing.toggle_form, form="side by side"),
         "Before and after, side by side"),
        ("code_diff", "d", partial(viewing.toggle_form, form="code"), "Diff of the graph's code"),
        ("focus_change", "x", partial(viewing.toggle_mode, mode="change"),
         "Only the change and its neighbours"),
        ("focus_node", "X", partial(viewing.toggle_mode, mode="node"),
         "Only this node's inputs and users"),
        ("modules", "M", partial(viewing.toggle_mode, mode="modules"), "Fold by module"),
        ("fold", "z", nodes.toggle_fold, "Fold or unfold this node's module"),
        ("enter_subgraph", "i", nodes.enter_subgraph, "Enter this node's branch or delegate"),
        ("leave_subgraph", "I", nodes.leave_subgraph, "Come back to the graph around this one"),
        ("choose_graph", "g", nodes.choose_graph, "Choose among all graphs"),
    ],
    "Nodes": [
        ("node_down", "j", partial(nodes.move, direction="down"), "Select the node below"),
        ("node_up", "k", partial(nodes.move, direction="up"), "Select the node above"),
        ("node_left", "h", partial(nodes.move, direction="left"), "Select the node to the left"),
        ("node_right", "l", partial(nodes.move, direction="right"), "Select the node to the right"),
        ("next_edit", ".", partial(nodes.move, direction="next_change"), "Next changed node"),
        ("previous_edit", "comma", partial(nodes.move, direction="previous_change"),
         "Previous changed node"),
        ("input", "[", partial(nodes.move, direction="input"), "Along the edge to an input"),
        ("user", "]", partial(nodes.move, direction="user"), "Along the edge to a user"),
        ("next_edge", "\\", partial(nodes.move, direction="next_input"),
         "To the next of those inputs or users"),
        ("next_match", "m", nodes.next_match, "Next match that the pass left alone"),
        ("follow_back", "<", partial(nodes.follow_node, forwards=False),
         "Follow this node back to an earlier step"),
        ("follow_on", ">", partial(nodes.follow_node, forwards=True),
         "Follow this node on to a later step"),
    ],
    "Finding things": [
        ("find", "/", partial(finding.find, everywhere=False),
         "Find in this graph, or filter the switches"),
        ("find_everywhere", "F", partial(finding.find, everywhere=True), "Find across all steps"),
        ("next_hit", ";", partial(finding.next_hit, by=1), "Next search result"),
        ("show_source", "1", partial(panes.toggle_tab, tab="source"), "Source of the pass"),
        ("show_findings", "2", partial(panes.toggle_tab, tab="findings"),
         "Findings: what is wrong, and who did it"),
        ("show_compare", "3", partial(panes.toggle_tab, tab="compare"),
         "Compare with the run before"),
        ("show_blame", "4", finding.blame, "Blame: this node's history"),
        ("show_output", "5", partial(panes.toggle_tab, tab="output"), "Output of the passes"),
        ("show_search", "6", partial(panes.toggle_tab, tab="search"), "Search results"),
        ("show_why", "7", partial(panes.toggle_tab, tab="why"), "The last answer to why"),
    ],
    "Switches and runs": [
        ("toggle_pass", "space", switching.toggle_pass, "Switch this pass off or on"),
        ("toggle_run", "#", switching.toggle_run, "Switch only this run of the pass"),
        ("switches", "t", switching.toggle_panel, "Switch panel: the table of all passes"),
        ("all_on", "+", switching.all_on, "All passes on"),
        ("all_off", "-", switching.all_off, "All passes off, but for required ones"),
        ("only_this", "=", switching.only_this, "Only this pass on"),
        ("undo", "u", switching.undo, "Undo the last switch"),
        ("write_switches", "W", sharing.write_switches, "Write the switches to a switch file"),
        ("run_again", "r", running.run_again, "Run the lowering again"),
        ("numerics", "N", running.toggle_numerics, "Run again, checking graphs and numerics"),
        ("stop", "ctrl+c", running.stop, "Stop the running lowering"),
    ],
    "Cornering a fault": [
        ("why", "w", partial(finding.why, by_the_pass=True),
         "Why this pass left this node alone"),
        ("why_not_delegated", "P", partial(finding.why, by_the_pass=False),
         "Why the partitioner left this node out"),
        ("bisect", "G", cornering.bisect, "Bisect to the guilty pass"),
        ("reduce", "R", cornering.reduce, "Reduce the model, keeping the fault"),
        ("debug", "D", cornering.debug, "Debug: pdb inside this step"),
    ],
    "Sharing and the rest": [
        ("save", "S ctrl+s", sharing.save_trace, "Save the trace"),
        ("export", "e", sharing.export_step, "Export this step as a picture, or a report"),
        ("copy_node", "y", sharing.copy_node, "Copy this node's text"),
        ("copy_command", "Y", sharing.copy_command, "Copy the command that reopens this step"),
        ("theme", "T", viewing.next_theme, "Next theme"),
        ("palette", "ctrl+p", _show_palette, "Command palette"),
        ("help", "? f1", _show_help, "Help"),
        ("suspend", "ctrl+z", lambda ui: ui.app.action_suspend_process(), "Suspend to the shell"),
        ("quit", "q", lambda ui: ui.app.exit(), "Quit"),
    ],
}
# fmt: on

GROUPS = {title: [Action(*row) for row in rows] for title, rows in _TABLE.items()}
ACTIONS = {action.name: action for actions in GROUPS.values() for action in actions}
