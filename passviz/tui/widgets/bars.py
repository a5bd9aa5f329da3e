"""The status bar at the top of the screen, and the notice and the footer at the bottom."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import lru_cache

from rich.text import Text
from textual import events
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

from passviz.analysis.pass_runs import owning_step
from passviz.render import ink
from passviz.render.labels import printable_lines
from passviz.render.steps import step_label
from passviz.render.text.titles import recipe_facts, title_line
from passviz.render.theme import Theme
from passviz.trace import Trace
from passviz.tui.colours import console_for
from passviz.tui.keymap import Action, Keymap, PaneKind
from passviz.tui.listings.lines import tinted
from passviz.tui.state.runs import Runs
from passviz.tui.widgets.diagram_view import DiagramView
from passviz.tui.widgets.switch_panel import SwitchPanel
from passviz.tui.widgets.text_pane import TextPane

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TICK_SECONDS = 0.2
_MAX_LINES = 8
_PANE_KINDS: dict[type, PaneKind] = {
    DiagramView: "graph",
    SwitchPanel: "switches",
    TextPane: "listing",
}


class Bar(Widget):
    """The base class of the one-line bars at the top and bottom of the screen."""

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._colours = console_for(theme)

    def set_theme(self, theme: Theme) -> None:
        self._colours = console_for(theme)
        self.refresh()

    def strip(self, text: Text) -> Strip:
        strip = Strip(text.render(self._colours)).apply_style(self.rich_style)
        return strip.adjust_cell_length(self.size.width, self.rich_style)


class StatusBar(Bar):
    """The top line, which shows what is being lowered, its progress and its outcome."""

    def __init__(self, theme: Theme, runs: Runs, watching: bool) -> None:
        super().__init__(theme)
        self.remarks: dict[str, Text] = {}  # tools' messages, by the action that a click runs
        self._runs = runs
        self._watching = watching
        self._began = (0, time.monotonic())
        self._subject: object = None

    def on_mount(self) -> None:
        self.set_interval(_TICK_SECONDS, lambda: self._runs.running and self.refresh())

    def update(self) -> None:
        """Redraw only if a run or a remark has changed, so that stepping costs nothing here."""
        subject = self._runs.latest, self._runs.shown, dict(self.remarks)
        if subject != self._subject:
            self._subject = subject
            self.refresh()

    def on_click(self) -> None:
        if action := next(iter(self.remarks), None):
            self.call_later(self.run_action, f"screen.act({action!r})")

    def render_line(self, y: int) -> Strip:
        trace = self._runs.shown.trace
        recipe = trace.recipe if trace else self._runs.request.recipe
        method = self._runs.request.method or ""
        skipping = "1 rewrite skipped" if self._runs.skipped else ""
        facts = [
            method,
            skipping,
            "watching" if self._watching else "",
            *(_tally(trace) if trace else ()),
        ]
        left = ink.line(" ", title_line(recipe, [*recipe_facts(recipe), *filter(None, facts)]))
        remarks = () if self._runs.running else filter(None, self.remarks.values())
        right = Text(" · ").join([self._state(), *remarks]) + " "
        right.truncate(self.size.width * 2 // 3, overflow="ellipsis")
        if left.cell_len + right.cell_len >= self.size.width:
            left.remove_suffix(" the graph")
        left.truncate(max(self.size.width - right.cell_len - 1, 1), overflow="ellipsis", pad=True)
        return self.strip(left + " " + right)

    def _state(self) -> Text:
        run = self._runs.latest
        if self._runs.running:
            if self._began[0] != run.number:
                self._began = run.number, time.monotonic()
            seconds = time.monotonic() - self._began[1]
            spinner = _SPINNER[int(seconds / _TICK_SECONDS) % len(_SPINNER)]
            return ink.line((f"{spinner} {seconds:.0f} s ", "changed"), _progress(run.trace))
        if run.problem or run.trace is None:
            return ink.line(("✗ could not run", "failed"))
        if run.trace.outcome is None:
            return ink.line(("⚠ incomplete", "warning"))
        ends: dict[str, ink.Part] = {
            "failed": ("✗ failed", "failed"),
            "stopped": ("■ stopped", "warning"),
            "done": ("done", ""),
        }
        return ink.line(ends[run.trace.outcome.status])


def _progress(trace: Trace | None) -> str:
    if trace is None or not trace.steps:
        return "starting"
    last = trace.steps[-1]
    return f"step {last.id:,}: {step_label(owning_step(trace, last))}"


@lru_cache(maxsize=1)
def _tally(trace: Trace) -> list[str]:
    runs = [step for step in trace.focused_steps if step.kind == "pass"]
    # A pass can also be skipped without a switch, for example if it is meant for another target.
    off = {s.name for s in trace.focused_steps if s.skip_reason and s.rule != "default"}
    changed = sum(run.status == "changed" for run in runs)
    tally = f"{changed:,} of {ink.counted(len(runs), 'pass', 'passes')} changed the graph"
    return [f"{len(off):,} off"] * bool(off) + [tally] * bool(runs)


class Notice(Static):
    """A message above the footer, which stays until the next action."""

    def __init__(self) -> None:
        super().__init__(markup=False)
        self.text = ""
        self.display = False

    def say(self, text: str, bad: bool = False) -> None:
        if text or self.text:
            self.text = text
            self.update(Text("\n".join(printable_lines(text.strip())[-_MAX_LINES:])))
            self.set_class(bad, "-bad")
            self.display = bool(text)

    def on_click(self) -> None:
        self.say("")


class Footer(Bar):
    """The bottom line, which shows as many keys of the focused pane as fit."""

    def __init__(self, theme: Theme, keymap: Keymap) -> None:
        super().__init__(theme)
        self._keymap = keymap
        self._stoppable = False
        self._urgent: Mapping[str, str] = {}

    def offer(self, stoppable: bool, urgent: Mapping[str, str]) -> None:
        """Set the temporary hints: the stop key if `stoppable`, and `urgent` ones to list first."""
        if (stoppable, urgent) != (self._stoppable, self._urgent):
            self._stoppable, self._urgent = stoppable, urgent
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
        kinds = [kind for widget, kind in _PANE_KINDS.items() if isinstance(focused, widget)]
        pane: PaneKind = kinds[0] if kinds else "tree"
        words, actions = self._keymap.hints(pane), self._keymap.actions
        if pane in ("tree", "graph"):
            words = {**self._urgent, **words}
        always = {"stop": "stop", "help": "help"} if self._stoppable else {"help": "help"}
        last = {name: _hint(actions[name], word) for name, word in always.items()}
        room = self.size.width + 1 - sum(hint.cell_len for hint in last.values())
        hints = {}
        for name, word in words.items():
            hints[name] = _hint(actions[name], word)
            room -= hints[name].cell_len
            if room < 0:
                del hints[name]
                break
        return hints | last


def _hint(action: Action, word: str) -> Text:
    return ink.line(" ", tinted(action.key_labels[0].replace("ctrl+", "^"), "key"), f" {word} ")
