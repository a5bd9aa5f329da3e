"""The keymap, as data: behind the keys, the footer, the help, the palette and docs/keys.md."""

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
    """Something that a key does. Its handler is found by its name."""

    name: str
    keys: str  # separated by spaces
    help: str
    hints: Mapping[PaneKind, str] = field(default_factory=dict)  # a tool's word for the footer

    @property
    def key_labels(self) -> list[str]:
        return [_KEY_LABELS.get(key, key) for key in self.keys.split()]


@dataclass(frozen=True)
class DrawerTab:
    """One of the drawer's listings, and the key that opens it."""

    name: str
    key: str
    help: str
    when_empty: str = ""
    stays_open: bool = False  # when the lowering runs again; else the comparison takes its place

    @property
    def action(self) -> Action:
        return Action(f"show_{self.name}", self.key, self.help)


@dataclass(frozen=True)
class Keymap:
    """All the actions, in the groups of the help, and the drawer's tabs."""

    groups: Mapping[str, Sequence[Action]]
    tabs: Mapping[str, DrawerTab]

    @cached_property
    def actions(self) -> Mapping[str, Action]:
        return {action.name: action for group in self.groups.values() for action in group}

    @cached_property
    def by_key(self) -> Mapping[str, Action]:
        """By the character that a key types or, if it types none, by its name."""
        return {key: action for action in self.actions.values() for key in action.keys.split()}

    def hints(self, pane: PaneKind) -> dict[str, str]:
        """The footer's word for each action, the most useful first."""
        tools = {name: a.hints[pane] for name, a in self.actions.items() if pane in a.hints}
        own = {tab.name for tab in TABS}
        tabs = {tab.action.name: tab.name for tab in self.tabs.values() if tab.name not in own}
        return _HINTS[pane] | tools | (tabs if pane == "tree" else {})


def build_keymap(tool_actions: Sequence[Action], tool_tabs: Sequence[DrawerTab]) -> Keymap:
    # As the digits lie on a keyboard.
    tabs = sorted((*TABS, *tool_tabs), key=lambda tab: (tab.key == "0", tab.key))
    groups = {title: [Action(*row) for row in rows] for title, rows in _GROUPS.items()}
    groups["The drawer"] = [tab.action for tab in tabs]
    groups["Tools"] = list(tool_actions)
    return Keymap(groups, {tab.name: tab for tab in tabs})


TABS = (
    DrawerTab("source", "1", "Source of the pass"),
    DrawerTab(
        "compare",
        "3",
        "Compare with the run before",
        "Switch a pass with space. This then compares the new run with the one before.",
        stays_open=True,
    ),
    DrawerTab(
        "blame", "4", "Blame: this node's history", "Select a node, then press 4 for its history."
    ),
    DrawerTab("output", "5", "Output of the passes", stays_open=True),
    DrawerTab("search", "6", "Search results", "Press / to search."),
)

# The actions that mean something before the first step has come. Other keys are ignored till then.
WHILE_LOADING = frozenset(
    {"go_to_step", "find", "find_everywhere", "show_output", "close", "stop"}
    | {"help", "suspend", "quit"}
)

# fmt: off
_GROUPS: dict[str, list[tuple[str, str, str]]] = {
    "Stepping": [
        ("next_change", "n", "Next step that changed the graph"),
        ("previous_change", "p", "Previous step that changed the graph"),
        ("stop_at_meta", "a", "Whether those also stop where only meta changed"),
        ("step_into", "s", "Step into: iterations, then single rewrites"),
        ("step_over", "o", "Step over"),
        ("step_out", "f", "Step out, to the finished whole"),
        ("step_back", "backspace", "Step back, the way you came"),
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
        ("choose", "enter", "Open or shut a row, or follow a link"),
        ("next_pane", "tab", "Focus the next pane"),
        ("previous_pane", "shift+tab", "Focus the previous pane"),
        ("zoom", "Z", "Zoom the focused pane to the whole screen"),
        ("close", "escape", "Close a panel, or return to the steps"),
    ],
    "The graph": [
        ("flip", "b", "Before or after the step"),
        ("side_by_side", "v", "Before and after, side by side"),
        ("code_diff", "d", "Diff of the graph's code"),
        ("focus_change", "x", "Only the change and its neighbours"),
        ("focus_node", "X", "Only this node's inputs and users"),
        ("modules", "M", "Fold by module"),
        ("fold", "z", "Open or fold a large match, or this node's module"),
        ("enter_subgraph", "i", "Enter this node's branch or delegate"),
        ("leave_subgraph", "I", "Come back to the graph around this one"),
        ("choose_graph", "g", "Choose among all graphs"),
    ],
    "Nodes": [
        ("node_down", "j", "Select the node below"),
        ("node_up", "k", "Select the node above"),
        ("node_left", "h", "Select the node to the left"),
        ("node_right", "l", "Select the node to the right"),
        ("next_edit", ".", "Next changed node"),
        ("previous_edit", ",", "Previous changed node"),
        ("input", "[", "Along the edge to an input"),
        ("user", "]", "Along the edge to a user"),
        ("next_edge", "\\", "To the next of those inputs or users"),
        ("next_match", "m", "Next match that the pass left alone"),
        ("follow_back", "<", "Follow this node back to an earlier step"),
        ("follow_on", ">", "Follow this node on to a later step"),
    ],
    "Finding things": [
        ("find", "/", "Find in this graph, or filter the switches"),
        ("find_everywhere", "F", "Find across all steps"),
        ("list_loops", "L", "List every fixpoint loop"),
        ("list_insertions", "O", "List the inserted ops, then every one of a kind"),
        ("next_hit", ";", "Next result of a search or a list"),
    ],
    "Switches and runs": [
        ("toggle_pass", "space", "Switch this pass, or this rewrite's pattern, off or on"),
        ("toggle_run", "#", "Switch only this run of the pass"),
        ("switches", "t", "Switch panel: the table of all passes"),
        ("all_on", "+", "All passes on"),
        ("all_off", "-", "All passes off, but for required ones"),
        ("only_this", "=", "Only this pass on"),
        ("undo", "u", "Undo the last switch"),
        ("write_switches", "W", "Write the switches to a switch file"),
        ("run_again", "r", "Run the lowering again"),
        ("stop", "ctrl+c", "Stop the running lowering"),
    ],
    "Sharing and the rest": [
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
