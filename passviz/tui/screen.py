"""The main screen, which lays out the panes and keeps them in sync with the current step."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Lock, Thread
from typing import TypeVar

from textual.app import ComposeResult
from textual.containers import Container
from textual.message import Message
from textual.screen import Screen
from textual.worker import Worker

from passviz.analysis.breakpoints import Breakpoint
from passviz.errors import InputError
from passviz.render.theme import Theme
from passviz.session.background import Background, RunState
from passviz.trace import Node, Trace
from passviz.tui.colours import textual_theme
from passviz.tui.dialogs.questions import Dialog
from passviz.tui.keymap import WHILE_LOADING, Action, DrawerTab, Keymap
from passviz.tui.listings.lines import paragraph
from passviz.tui.listings.source import location, source_listing
from passviz.tui.listings.step_facts import step_facts
from passviz.tui.state import walk
from passviz.tui.state.navigation import Navigator, Place
from passviz.tui.state.runs import Runs
from passviz.tui.widgets.bars import Bar, Footer, Notice, StatusBar
from passviz.tui.widgets.drawer import Drawer
from passviz.tui.widgets.facts import FactsPanes
from passviz.tui.widgets.graph_pane import GraphPane
from passviz.tui.widgets.list_pane import ListPane, start_task
from passviz.tui.widgets.step_tree import StepTree
from passviz.tui.widgets.switch_panel import SwitchPanel
from passviz.tui.widgets.text_pane import TextPane

Answer = TypeVar("Answer")
Handler = Callable[["MainScreen"], Awaitable[None] | None]
RunEndHandler = Callable[["MainScreen", Trace], Awaitable[None]]

_WIDE = 140  # from this many columns, the details panes are beside the graph
_TALL = 40  # from this many rows, a wide screen also shows the source
_CATCH_UP_SECONDS = 0.4
_IDLE_SECONDS = 0.08
_DIALOG_SECONDS = 5.0  # how long a dialog may take to open on a busy machine


@dataclass(frozen=True)
class ToolPanel:
    """What one tool adds to the TUI: actions, drawer tabs, and a handler for the end of a run."""

    actions: Sequence[tuple[Action, Handler]] = ()
    tabs: Sequence[DrawerTab] = ()
    on_run_end: RunEndHandler | None = None


@dataclass(frozen=True)
class Wiring:
    """The keymap and the callbacks, passed in so that the screen need not import the handlers."""

    keymap: Keymap
    handlers: Mapping[str, Handler]  # by action name
    fillers: Mapping[str, Callable[[MainScreen], Awaitable[None]]]  # by the drawer tab they fill
    on_start: Callable[[MainScreen], None]
    on_progress: Callable[[MainScreen, RunState], None]
    on_run_end: Sequence[RunEndHandler]


class MainScreen(Screen[None], inherit_bindings=False):
    """The panes and the runs that they show. Handlers act on this object."""

    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_WIDE, "-wide")]  # noqa: RUF012
    AUTO_FOCUS = "StepTree"
    ALLOW_SELECT = False
    ALLOW_IN_MAXIMIZED_VIEW = "Bar, Notice"
    ESCAPE_TO_MINIMIZE = False

    @dataclass
    class Progressed(Message):
        """The background thread posts this when a run makes progress."""

        run: RunState

    def __init__(self, runs: Runs, theme: Theme, watching: bool, wiring: Wiring) -> None:
        super().__init__()
        self.wiring = wiring
        self.runs = runs
        self.colours = theme
        self.watching = watching
        self.background = Background(lambda run: self.post_message(self.Progressed(run)))
        self.breakpoints: list[Breakpoint] = []
        self.stops_at_meta = False
        # footer labels, by action, for tabs with new results
        self.urgent_hints: dict[str, str] = {}
        self.status = StatusBar(theme, runs, watching)
        self.steps = StepTree(theme)
        self.switches = SwitchPanel(theme, runs.switch_state)
        self.switches.display = False
        self.graph = GraphPane(theme)
        self.facts = FactsPanes(theme)
        self.drawer = Drawer(theme, wiring.keymap.tabs)
        self.notice = Notice()
        self.footer = Footer(theme, wiring.keymap)
        self._filled: dict[str, object] = {}
        self._latest_handler: Worker[None] | None = None
        self._preparing = Lock()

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
        self.add_class("-wide" if wide else "-narrow")  # Textual applies breakpoints a frame late
        if self.runs.first_tab:
            self.drawer.open(self.runs.first_tab)
        elif wide and self.app.size.height >= _TALL:
            self.drawer.open("source")
        self._prefetch_timer = self.set_interval(
            _IDLE_SECONDS, self._prepare_the_next_change, pause=True
        )
        self.run_worker(self.background.work, thread=True)
        self.wiring.on_start(self)
        self.redraw()

    def on_unmount(self) -> None:
        self.background.close()

    def action_act(self, name: str) -> None:
        if self.runs.loading and name not in WHILE_LOADING:
            self.notice.say("There are no steps yet, so that key did nothing. Press q to quit.")
            return
        self.notice.say("")
        with self.reporting():
            if waiting := self.wiring.handlers[name](self):
                self.spawn(lambda: waiting)
        self.redraw()

    def spawn(self, work: Callable[[], Awaitable[None]], group: str | None = None) -> None:
        """Run a coroutine function, then redraw. If `group` is given, cancel its earlier work."""

        async def reported() -> None:
            with self.reporting():
                await work()
            self.redraw()

        worker = start_task(self, reported, group or "handlers", replacing=group is not None)
        self._latest_handler = self._latest_handler if group else worker

    async def catch_up(self) -> None:
        """Wait briefly for the latest handler to finish or open a dialog, so that typing ahead
        works.
        """
        began = time.monotonic()
        while self._latest_handler and not self._latest_handler.is_finished and self.is_attached:
            dialog = self.app.screen
            if isinstance(dialog, Dialog) and dialog.ready:
                return
            limit = _DIALOG_SECONDS if isinstance(dialog, Dialog) else _CATCH_UP_SECONDS
            if time.monotonic() - began > limit:
                break
            await asyncio.sleep(0.002)
        self._latest_handler = None

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.notice.say(str(error), bad=True)

    async def compute(self, analysis: Callable[..., Answer], *arguments: object) -> Answer:
        """Run an analysis on a thread. Cancel the calling handler if the displayed run changes
        meanwhile.
        """
        number = self.runs.shown.number
        answer = await asyncio.to_thread(analysis, *arguments)
        if number != self.runs.shown.number:
            raise asyncio.CancelledError
        return answer

    async def ask(self, dialog: Dialog[Answer]) -> Answer | None:
        return await self.app.push_screen_wait(dialog)

    async def ask_about_this_run(self, dialog: Dialog[Answer]) -> Answer | None:
        """Show a dialog, but return None if the displayed run changes, since its ids would be
        stale.
        """
        was = self.runs.navigator and self.runs.shown.number
        answer = await self.ask(dialog)
        return answer if was in (None, self.runs.shown.number) else None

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
        self.status.update()
        self.steps.show(navigator)
        self._fill_drawer()
        if navigator is None:
            self.graph.show_message(paragraph(self.runs.why_no_steps))
            self.footer.offer(self.runs.running, {})
            return
        self.graph.show(navigator)
        self.graph.share_selection()
        self.facts.show(navigator, self.graph)
        self.drawer.show_source(navigator, self.graph.selected)
        urgent = {"fold": self.graph.fold_hint, **({} if self.drawer.tab else self.urgent_hints)}
        self.footer.offer(self.runs.running, {name: word for name, word in urgent.items() if word})
        if not self.runs.running:
            self._prefetch_timer.reset()
            self._prefetch_timer.resume()

    def _prepare_the_next_change(self) -> None:
        """Lay out the next change while the user is idle, so that `n` is fast even on a large
        graph.
        """
        self._prefetch_timer.pause()
        navigator = self.runs.navigator
        if navigator is None or self.runs.running or self._preparing.locked():
            return
        place = navigator.peek(partial(walk.next_change, with_meta=self.stops_at_meta))
        if place is None:
            return
        trace = navigator.trace
        lay_out = self.graph.diagram.viewport.preparer(
            trace, trace.step(place.step), place.graph, place.before
        )

        def prepare() -> None:
            with self._preparing:
                lay_out()
                step_facts(trace, place)
                source_listing(trace, location(trace, place, None))

        Thread(target=prepare, daemon=True).start()

    def _fill_drawer(self) -> None:
        """Refill a tool's tab if the run or the drawer's width has changed."""
        tab, runs = self.drawer.tab or "", self.runs
        subject = runs.shown.number, runs.running, self.drawer.size.width
        if tab in self.wiring.fillers and self.drawer.size and self._filled.get(tab) != subject:
            self._filled[tab] = subject
            self.spawn(partial(self.wiring.fillers[tab], self), f"fill {tab}")

    def on_drawer_resized(self) -> None:
        self._fill_drawer()

    def on_text_pane_acted(self, message: TextPane.Acted) -> None:
        self.action_act(message.action)

    def on_main_screen_progressed(self, message: Progressed) -> None:
        with self.reporting():
            self.wiring.on_progress(self, message.run)
        self.redraw()

    def on_list_pane_chosen(self, message: ListPane.Chosen) -> None:
        if self.runs.navigator and message.place.step <= len(self.navigator.trace.steps):
            self.minimize()  # a zoomed list would hide the target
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
