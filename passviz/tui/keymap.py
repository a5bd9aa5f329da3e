"""Defines the keymap. The key bindings, footer, help, palette and docs/keys.md all come from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

PaneKind = Literal["tree", "graph", "switches", "listing"]

_KEY_LABELS = {
    "up": "↑", "down": "↓", "left": "←", "right": "→", "pageup": "pgup", "pagedown": "pgdn",
    "escape": "esc",
}  # fmt: skip


@dataclass(frozen=True)
class Action:
    """Something that a key does. Its handler is looked up by `name`."""

    name: str
    keys: str  # separated by spaces
    help: str
    hints: Mapping[PaneKind, str] = field(default_factory=dict)  # a tool's footer label, by pane

    @property
    def key_labels(self) -> list[str]:
        return [_KEY_LABELS.get(key, key) for key in self.keys.split()]


@dataclass(frozen=True)
class DrawerTab:
    """A tab of the drawer, and the key that opens it."""

    name: str
    key: str
    help: str
    when_empty: str = ""
    # whether it stays open on a re-run, instead of giving way to the comparison
    stays_open: bool = False

    @property
    def action(self) -> Action:
        return Action(f"show_{self.name}", self.key, self.help)


@dataclass(frozen=True)
class Keymap:
    """All the actions, grouped as in the help, and the drawer's tabs."""

    groups: Mapping[str, Sequence[Action]]
    tabs: Mapping[str, DrawerTab]

    @cached_property
    def actions(self) -> Mapping[str, Action]:
        return {action.name: action for group in self.groups.values() for action in group}

    @cached_property
    def by_key(self) -> Mapping[str, Action]:
        """The actions by character or, for a key that types no character, by key name."""
        return {key: action for action in self.actions.values() for key in action.keys.split()}

    def hints(self, pane: PaneKind) -> dict[str, str]:
        """Return the footer label of each action in a pane, most useful first."""
        tools = {name: a.hints[pane] for name, a in self.actions.items() if pane in a.hints}
        own = {tab.name for tab in TABS}
        tabs = {tab.action.name: tab.name for tab in self.tabs.values() if tab.name not in own}
        return _HINTS[pane] | tools | (tabs if pane == "tree" else {})


def build_keymap(tool_actions: Sequence[Action], tool_tabs: Sequence[DrawerTab]) -> Keymap:
    # Sort the tabs in keyboard order, with 0 after the other digits.
    tabs = sorted(
        (*TABS, *tool_tabs), key=lambda tab: (not tab.key.isdigit(), tab.key == "0", tab.key)
    )
    groups = {title: [Action(*row) for row in rows] for title, rows in _GROUPS.items()}
    groups["The drawer"] = [tab.action for tab in tabs]
    groups["Tools"] = list(tool_actions)
    return Keymap(groups, {tab.name: tab for tab in tabs})


TABS = (
    DrawerTab("source", "1", "Source of the pass"),
    DrawerTab(
        "compare",
        "3",
        "Compare with the previous run",
        "Press space to turn a pass off or on. This tab then compares the two runs.",
        stays_open=True,
    ),
    DrawerTab(
        "blame", "4", "Blame: this node's history", "Select a node, then press 4 for its history."
    ),
    DrawerTab("output", "5", "Output of the passes", stays_open=True),
    DrawerTab("search", "6", "Search results", "Press / to search."),
)

# These actions work before the first step arrives. Other keys are ignored until then.
WHILE_LOADING = frozenset(
    {"go_to_step", "find", "find_everywhere", "show_output", "close", "stop"}
    | {"help", "suspend", "quit"}
)

# fmt: off
_GROUPS: dict[str, list[tuple[str, str, str]]] = {
    "Stepping": [
        ("next_change", "n", "Next step that changed the graph"),
        ("previous_change", "p", "Previous step that changed the graph"),
        ("stop_at_meta", "a", "Make n and p stop at, or skip, metadata-only steps"),
        ("step_into", "s", "Step into: iterations, then single rewrites"),
        ("step_over", "o", "Step over"),
        ("step_out", "f", "Step out to the enclosing step"),
        ("step_back", "backspace", "Go back to the step you came from"),
        ("go_to_step", ":", "Go to a step by id, name or key"),
        ("go_to_the_end", "!", "Go to the failure, or to the last pass"),
        ("breakpoints", "B", "Set or remove a breakpoint"),
        ("run_on", "c", "Continue to the next breakpoint"),
        ("run_back", "C", "Continue backwards to a breakpoint"),
    ],
    "Panes": [
        ("up", "up", "Up a row"),
        ("down", "down", "Down a row"),
        ("left", "left", "Step back; in the diagram, go left"),
        ("right", "right", "Step over; in the diagram, go right"),
        ("page_up", "pageup", "Up a page"),
        ("page_down", "pagedown", "Down a page"),
        ("first", "home", "To the top"),
        ("last", "end", "To the bottom"),
        ("choose", "enter", "Expand or collapse a row, or follow a link"),
        ("next_pane", "tab", "Focus the next pane"),
        ("previous_pane", "shift+tab", "Focus the previous pane"),
        ("zoom", "Z", "Zoom the focused pane to the whole screen"),
        ("close", "escape", "Close a panel, or return to the steps"),
    ],
    "The graph": [
        ("legend", "K", "Explain the symbols"),
        ("flip", "b", "Show the graph before or after the step"),
        ("side_by_side", "v", "Show before and after side by side"),
        ("code_diff", "d", "Show a diff of the graph's code"),
        ("focus_change", "x", "Show only the change and its neighbours"),
        ("focus_node", "X", "Show only this node's inputs and users"),
        ("modules", "M", "Fold by module"),
        ("fold", "z", "Open or fold a large match, or this node's module"),
        ("enter_subgraph", "i", "Enter this node's branch or delegate"),
        ("leave_subgraph", "I", "Return to the parent graph"),
        ("choose_graph", "g", "Choose among all graphs"),
    ],
    "Nodes": [
        ("node_down", "j", "Select the node below"),
        ("node_up", "k", "Select the node above"),
        ("node_left", "h", "Select the node to the left"),
        ("node_right", "l", "Select the node to the right"),
        ("next_edit", ".", "Next changed node"),
        ("previous_edit", ",", "Previous changed node"),
        ("input", "[", "Follow an edge to an input"),
        ("user", "]", "Follow an edge to a user"),
        ("next_edge", "\\", "Select the next of those inputs or users"),
        ("next_match", "m", "Next match that the pass did not apply"),
        ("follow_back", "<", "Follow this node back to an earlier step"),
        ("follow_on", ">", "Follow this node to a later step"),
    ],
    "Searching": [
        ("find", "/", "Find in this graph, or filter the switches"),
        ("find_everywhere", "F", "Find across all steps"),
        ("list_loops", "L", "List every fixpoint loop"),
        ("list_insertions", "O", "List the ops that passes inserted"),
        ("next_hit", ";", "Next result of a search or a list"),
    ],
    "Switches and runs": [
        ("toggle_pass", "space", "Switch this pass or pattern off or on, or skip this rewrite"),
        ("toggle_run", "#", "Switch only this run of the pass"),
        ("switches", "t", "Switch panel: the table of all passes"),
        ("all_on", "+", "Turn all passes on"),
        ("all_off", "-", "Turn all passes off, except required ones"),
        ("only_this", "=", "Turn on only this pass and the required ones"),
        ("undo", "u", "Undo the last switch"),
        ("write_switches", "W", "Write the switches to a switch file"),
        ("run_again", "r", "Run the lowering again"),
        ("stop", "ctrl+c", "Stop the running lowering"),
    ],
    "Saving and other keys": [
        ("save", "S ctrl+s", "Save the trace"),
        ("export", "e", "Export this step as a picture, or a report"),
        ("copy_node", "y", "Copy this node's text"),
        ("copy_command", "Y", "Copy the command that reopens this step"),
        ("theme", "T", "Next theme"),
        ("palette", "ctrl+p", "Command palette"),
        ("help", "? f1", "Help"),
        ("suspend", "ctrl+z", "Suspend to the shell"),
        ("quit", "q", "Quit"),
    ],
}

_HINTS: dict[PaneKind, dict[str, str]] = {
    "tree": {
        "next_change": "next", "step_into": "into", "step_over": "over", "step_out": "out",
        "left": "back", "flip": "before", "toggle_pass": "toggle", "find": "find",
        "export": "export", "save": "save", "switches": "switches", "list_loops": "loops",
        "list_insertions": "inserted", "next_pane": "pane", "quit": "quit",
    },
    "graph": {
        "input": "input", "user": "user", "next_edit": "next edit", "enter_subgraph": "enter",
        "follow_back": "earlier", "follow_on": "later", "show_blame": "blame", "flip": "before",
        "next_change": "next", "leave_subgraph": "leave", "modules": "modules",
        "focus_change": "focus", "side_by_side": "side by side", "code_diff": "diff",
        "zoom": "zoom", "close": "steps",
    },
    "switches": {
        "toggle_pass": "toggle", "find": "filter", "all_on": "all on", "all_off": "all off",
        "only_this": "only", "undo": "undo", "write_switches": "write", "close": "close",
    },
    "listing": {
        "down": "move", "choose": "go there", "zoom": "zoom", "close": "close",
        "next_pane": "pane", "next_change": "next",
    },
}
# fmt: on
