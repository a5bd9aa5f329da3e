"""The switch panel, which replaces the step tree while it is open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text
from textual.message import Message

from passviz.analysis.passes import PassRow
from passviz.render import ink
from passviz.render.steps import counts_parts
from passviz.render.theme import Theme
from passviz.tui.state.switches import SwitchState
from passviz.tui.widgets.list_pane import ListPane, spread

_BOX_COLUMNS = 5
_EFFECT_COLUMNS = 14


class SwitchPanel(ListPane):
    """A table of all passes, with the switch, deciding rule, effect and time of each."""

    class Toggled(Message):
        """The user clicked the checkbox of the pass under the cursor."""

    @dataclass
    class Pointed(Message):
        """The cursor moved to a pass."""

        key: str  # A step key, not an id, because the panel's rows may come from an earlier run.

    def __init__(self, theme: Theme, switch_state: SwitchState) -> None:
        super().__init__(theme)
        self.filter = ""
        self._switch_state = switch_state
        self._all: Sequence[PassRow] = ()
        self._rows: Sequence[PassRow] = ()

    @property
    def current(self) -> PassRow | None:
        return None if self.cursor is None else self._rows[self.cursor]

    def show(self, rows: Sequence[PassRow], at: str | None = None) -> None:
        """Show the rows that match the filter. Put the cursor on the pass `at`, or keep it on its
        pass.
        """
        at = at or (self.current.name if self.current else None)
        words = self.filter.casefold().split()
        self._all = rows
        self._rows = [row for row in rows if all(word in self._words(row) for word in words)]
        names = [row.name for row in self._rows]
        self.set_rows(len(names), names.index(at) if at in names else 0 if names else None)
        self.reveal_cursor()
        self.border_title = ink.line("Switches", f" / {self.filter}" if words else "")
        nouns = ("switch", "switches") if any(row.within for row in rows) else ("pass", "passes")
        self.border_subtitle = f"{len(names)} of {ink.counted(len(rows), *nouns)}"

    def set_filter(self, text: str) -> None:
        self.filter = text.strip()
        self.show(self._all)

    def move(self, rows: int) -> None:
        if self.cursor is not None:
            self.set_rows(self.count, max(0, min(self.cursor + rows, self.count - 1)))
            self.reveal_cursor()
            self.choose()

    def choose(self) -> None:
        if row := self.current:
            run = next((run for run in row.runs if run.status != "unchanged"), row.runs[0])
            self.post_message(self.Pointed(run.key))

    def row_text(self, index: int) -> Text:
        row = self._rows[index]
        state, rule = self._state(row)
        box = {"on": "[x]", "off": "[ ]", "partly": "[/]", "fixed": " · "}[state]
        role: ink.Role = "skipped" if state == "off" else "" if any(row.effect) else "muted"
        times = f" ×{len(row.runs)}" if len(row.runs) > 1 else ""
        effect = ink.line(*counts_parts(row.effect))
        effect.pad_left(_EFFECT_COLUMNS - effect.cell_len)
        seconds = f"{ink.seconds_text(row.seconds):>8}"
        columns = ink.line((f" {rule:<8}", "muted"), effect, (seconds, "muted"))
        name = ink.line(f"{'  ' if row.within else ''}{box} ", (row.name, role), (times, "muted"))
        return spread(name, Text(), self.room - columns.cell_len) + columns

    def row_clicked(self, index: int, column: int, chain: int) -> None:
        self.set_rows(self.count, index)
        self.choose()
        if column < _BOX_COLUMNS:
            self.post_message(self.Toggled())

    def _state(self, row: PassRow) -> tuple[str, str]:
        """Return a row's state and rule under the current switches, which may be newer than the
        run.
        """
        decisions = [self._switch_state.decide(run) for run in row.runs if run.switchable]
        if not decisions:
            return "fixed", "fixed"
        off = [decision for decision in decisions if not decision.enabled]
        rule = (off or decisions)[0].rule
        if row.within and rule not in ("option", "file"):
            return "on", "pattern"
        state = "on" if not off else "off" if len(off) == len(decisions) else "partly"
        return state, "required" if row.required and rule == "default" else rule

    def _words(self, row: PassRow) -> str:
        effect = "changed" if any(row.effect) else "idle"
        return " ".join((row.name.casefold(), *self._state(row), effect))
