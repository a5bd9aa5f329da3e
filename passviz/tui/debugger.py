"""The debugger's screen. It lays out the panes and keeps them in step; the verbs do the rest."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.message import Message
from textual.screen import Screen
from textual.worker import Worker

from passviz.analysis.breakpoints import Breakpoint
from passviz.errors import InputError
from passviz.render.theme import Theme
from passviz.session.background import Background, RunState
from passviz.trace import Node
from passviz.tui import progress
from passviz.tui.actions import ACTIONS
from passviz.tui.colours import textual_theme
from passviz.tui.dialogs.dialog import Dialog
from passviz.tui.listings.lines import paragraph
from passviz.tui.state.navigation import Navigator
from passviz.tui.state.place import Place
from passviz.tui.state.runs import Runs
from passviz.tui.tasks import start_task
from passviz.tui.verbs import running
from passviz.tui.widgets.bar import Bar
from passviz.tui.widgets.drawer import Drawer
from passviz.tui.widgets.facts import Facts
from passviz.tui.widgets.footer import Footer
from passviz.tui.widgets.graph_pane import GraphPane
from passviz.tui.widgets.list_pane import ListPane
from passviz.tui.widgets.notice import Notice
from passviz.tui.widgets.status_bar import StatusBar
from passviz.tui.widgets.step_tree import StepTree
from passviz.tui.widgets.switch_panel import SwitchPanel

Answer = TypeVar("Answer")

_WIDE = 140  # columns, from which the facts stand beside the graph
_TALL = 40  # rows, from which a wide screen has room for the source
_CATCH_UP_SECONDS = 0.4
_DIALOG_SECONDS = 5.0  # for one to open, on a busy machine


class Debugger(Screen[None], inherit_bindings=False):
    # With priority, keys take effect in the order that they were typed.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(action.keys.replace(" ", ","), f"act({name!r})", priority=True)
        for name, action in ACTIONS.items()
    ]
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_WIDE, "-wide")]  # noqa: RUF012
    AUTO_FOCUS = "StepTree"
    ALLOW_SELECT = False
    ALLOW_IN_MAXIMIZED_VIEW = "Bar, Notice"
    ESCAPE_TO_MINIMIZE = False

    @dataclass
    class Progressed(Message):
        run: RunState

    def __init__(self, runs: Runs, theme: Theme, watching: bool) -> None:
        super().__init__()
        self.runs = runs
        self.colours = theme
        self.watching = watching
        self.background = Background(lambda run: self.post_message(self.Progressed(run)))
        self.breakpoints: list[Breakpoint] = []
        self.status = StatusBar(theme, runs, watching)
        self.steps = StepTree(theme)
        self.switches = SwitchPanel(theme, runs.switchboard)
        self.switches.display = False
        self.graph = GraphPane(theme)
        self.facts = Facts(theme)
        self.drawer = Drawer(theme)
        self.notice = Notice()
        self.footer = Footer(theme)
        self._latest_verb: Worker[None] | None = None

    @property
    def navigator(self) -> Navigator:
        if self.runs.navigator is None:
            raise InputError("There are no steps yet.")
        return self.runs.navigator

    @property
    def node(self) -> Node:
        if self.runs.navigator is None or self.graph.selected is None:
            raise InputError("There is no node to act on.")
        return self.graph.selected

    def compose(self) -> ComposeResult:
        yield self.status
        yield Container(self.steps, self.switches, self.graph, self.facts, self.drawer, id="panes")
        yield self.notice
        yield self.footer

    def on_mount(self) -> None:
        wide = self.app.size.width >= _WIDE
        self.add_class("-wide" if wide else "-narrow")  # the breakpoints come a frame too late
        if wide and self.app.size.height >= _TALL:
            self.drawer.open("source")
        self.run_worker(self.background.work, thread=True)
        running.begin(self)
        self.redraw()

    def on_unmount(self) -> None:
        self.background.close()

    def action_act(self, name: str) -> None:
        self.notice.say("")
        with self.reporting():
            if waiting := ACTIONS[name].verb(self):
                self.spawn(lambda: waiting)
        self.redraw()

    def spawn(self, work: Callable[[], Awaitable[None]], group: str | None = None) -> None:
        """Work in a named group cancels the group's earlier work."""

        async def reported() -> None:
            with self.reporting():
                await work()
            self.redraw()

        worker = start_task(self, reported, group or "verbs", replacing=group is not None)
        self._latest_verb = self._latest_verb if group else worker

    async def catch_up(self) -> None:
        """Waits a little for the latest verb to end or to ask, so that typing ahead works."""
        began = time.monotonic()
        while self._latest_verb and not self._latest_verb.is_finished and self.is_attached:
            dialog = self.app.screen
            if isinstance(dialog, Dialog) and dialog.ready:
                return
            limit = _DIALOG_SECONDS if isinstance(dialog, Dialog) else _CATCH_UP_SECONDS
            if time.monotonic() - began > limit:
                break
            await asyncio.sleep(0.002)
        self._latest_verb = None

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.notice.say(str(error), bad=True)

    async def compute(self, analysis: Callable[..., Answer], *arguments: object) -> Answer:
        """Off the screen's thread. The verb ends here if another run has gone on show meanwhile."""
        number = self.runs.shown.number
        answer = await asyncio.to_thread(analysis, *arguments)
        if number != self.runs.shown.number:
            raise asyncio.CancelledError
        return answer

    async def ask(self, dialog: Dialog[Answer]) -> Answer | None:
        return await self.app.push_screen_wait(dialog)

    def go_to(self, place: Place) -> None:
        self.navigator.go_to(place)
        self.graph.show(self.navigator)
        if place.node is not None:
            self.graph.diagram.select(place.node)

    def set_theme(self, theme: Theme) -> None:
        self.colours = theme
        self.app.register_theme(registered := textual_theme(theme))
        self.app.theme = registered.name
        for widget in (self.graph, *self.query(ListPane), *self.query(Bar)):
            widget.set_theme(theme)

    def redraw(self) -> None:
        navigator = self.runs.navigator
        self.status.refresh()
        self.footer.offer_stop(self.runs.running)
        self.steps.show(navigator)
        if navigator is None:
            self.graph.show_message(paragraph(progress.why_no_steps(self.runs)))
            return
        self.graph.show(navigator)
        self.graph.share_selection()
        self.facts.show(navigator, self.graph)
        self.drawer.show_source(navigator, self.graph.selected)

    def on_debugger_progressed(self, message: Progressed) -> None:
        with self.reporting():
            progress.take(self, message.run)
        self.redraw()

    def on_list_pane_chosen(self, message: ListPane.Chosen) -> None:
        if self.runs.navigator and message.place.step <= len(self.navigator.trace.steps):
            self.go_to(message.place)
            self.redraw()

    def on_switch_panel_pointed(self, message: SwitchPanel.Pointed) -> None:
        if self.runs.navigator and (step := self.navigator.levels.ids_by_key.get(message.key)):
            self.go_to(Place(step))
            self.redraw()

    def on_step_tree_moved(self) -> None:
        self.notice.say("")
        self.redraw()

    def on_diagram_view_selected(self) -> None:
        self.redraw()

    def on_descendant_focus(self) -> None:
        self.footer.refresh()

    def on_diagram_view_entered(self) -> None:
        self.action_act("enter_subgraph")

    def on_switch_panel_toggled(self) -> None:
        self.action_act("toggle_pass")
