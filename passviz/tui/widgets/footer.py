"""The bottom line: as many keys as fit, for the pane that has the focus. Each can be clicked."""

from __future__ import annotations

from rich.text import Text
from textual import events
from textual.strip import Strip

from passviz.render import ink
from passviz.tui.actions import ACTIONS
from passviz.tui.listings.lines import tinted
from passviz.tui.widgets.bar import Bar
from passviz.tui.widgets.diagram_view import DiagramView
from passviz.tui.widgets.switch_panel import SwitchPanel
from passviz.tui.widgets.text_pane import TextPane

# fmt: off
# Actions and their hints, the most useful first.
_IN_THE_TREE = {
    "next_change": "next", "step_into": "into", "step_over": "over", "step_out": "out",
    "left": "back", "flip": "before", "toggle_pass": "toggle", "find": "find", "export": "export",
    "save": "save", "switches": "switches", "show_source": "source", "show_findings": "findings",
    "side_by_side": "side by side", "code_diff": "diff", "next_pane": "pane", "quit": "quit",
}
_IN_THE_GRAPH = {
    "input": "input", "user": "user", "next_edit": "next edit", "enter_subgraph": "enter",
    "follow_back": "earlier", "follow_on": "later", "show_blame": "blame", "flip": "before",
    "next_change": "next", "leave_subgraph": "leave", "modules": "modules", "focus_change": "focus",
    "why": "why", "breakpoints": "breakpoint", "copy_node": "copy",
    "zoom": "zoom", "close": "steps",
}
_IN_THE_SWITCHES = {
    "toggle_pass": "toggle", "find": "filter", "all_on": "all on", "all_off": "all off",
    "only_this": "only", "undo": "undo", "write_switches": "write", "close": "close",
}
_IN_A_LISTING = {
    "down": "move", "choose": "go there", "zoom": "zoom", "close": "close", "next_pane": "pane",
    "next_change": "next", "numerics": "numerics",
}
# fmt: on
_BY_PANE = {DiagramView: _IN_THE_GRAPH, SwitchPanel: _IN_THE_SWITCHES, TextPane: _IN_A_LISTING}


class Footer(Bar):
    _stoppable = False

    def offer_stop(self, stoppable: bool) -> None:
        if stoppable != self._stoppable:
            self._stoppable = stoppable
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return self.strip(Text().join(self._hints().values()))

    async def on_click(self, click: events.Click) -> None:
        column = click.x
        for name, hint in self._hints().items():
            column -= hint.cell_len
            if column < 0:
                await self.run_action(f"screen.act({name!r})")
                return

    def _hints(self) -> dict[str, Text]:
        focused = self.screen.focused
        words = next((w for kind, w in _BY_PANE.items() if isinstance(focused, kind)), _IN_THE_TREE)
        always = {"stop": "stop", "help": "help"} if self._stoppable else {"help": "help"}
        last = {name: _hint(name, word) for name, word in always.items()}
        room = self.size.width + 1 - sum(hint.cell_len for hint in last.values())
        hints = {}
        for name, word in words.items():
            hints[name] = _hint(name, word)
            room -= hints[name].cell_len
            if room < 0:
                del hints[name]
                break
        return hints | last


def _hint(name: str, word: str) -> Text:
    return ink.line(
        " ", tinted(ACTIONS[name].key_labels[0].replace("ctrl+", "^"), "key"), f" {word} "
    )
