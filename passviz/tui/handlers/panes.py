"""Handles the keys that depend on the focused pane, arrange the panes or open the help."""

from __future__ import annotations

from typing import Literal

from passviz.render.diagram import Direction
from passviz.render.theme import load_theme, remember_theme, theme_names
from passviz.tui.dialogs.help import HelpDialog, palette
from passviz.tui.handlers import graph, stepping
from passviz.tui.listings.reports import output_listing
from passviz.tui.screen import MainScreen
from passviz.tui.widgets.diagram_view import DiagramView
from passviz.tui.widgets.list_pane import ListPane
from passviz.tui.widgets.text_pane import TextPane

_SIDEWAYS_COLUMNS = 8


def move(ui: MainScreen, direction: Direction) -> None:
    pane = ui.focused
    if isinstance(pane, DiagramView):
        pane.move(direction)
    elif isinstance(pane, ListPane):
        reach = {"up": 1, "down": 1, "page_up": pane.page, "page_down": pane.page}
        rows = reach.get(direction, pane.count + 1)
        pane.move(-rows if direction in ("up", "page_up", "first") else rows)


def move_sideways(ui: MainScreen, direction: Literal["left", "right"]) -> None:
    pane = ui.focused
    if isinstance(pane, DiagramView):
        pane.move(direction)
    elif isinstance(pane, TextPane) and pane.listing.width:
        pane.move_sideways(_SIDEWAYS_COLUMNS if direction == "right" else -_SIDEWAYS_COLUMNS)
    elif direction == "left":
        stepping.step_back(ui)
    else:
        stepping.step_over(ui)


def choose(ui: MainScreen) -> None:
    pane = ui.focused
    if isinstance(pane, ListPane):
        pane.choose()
    elif ui.graph.diagram.viewport.is_folded(ui.node.id):
        graph.toggle_fold(ui)
    else:
        graph.enter_subgraph(ui)


def next_pane(ui: MainScreen, direction: int) -> None:
    ui.minimize()
    (ui.focus_next if direction > 0 else ui.focus_previous)()


def zoom(ui: MainScreen) -> None:
    if ui.maximized:
        ui.minimize()
    elif pane := (ui.graph if ui.graph.has_focus_within else ui.focused):
        ui.maximize(pane, container=False)


def close(ui: MainScreen) -> None:
    """Close the innermost open thing: the zoom, the filter, the switch panel or the drawer."""
    if ui.maximized:
        ui.minimize()
    elif ui.switches.has_focus and ui.switches.filter:
        ui.switches.set_filter("")
    elif ui.switches.has_focus or (ui.switches.display and not ui.drawer.tab):
        show_switches(ui, False)
    elif ui.drawer.tab and (ui.drawer.has_focus or ui.focused is ui.steps):
        open_tab(ui, None)
    else:
        _focus_the_left_pane(ui)


def toggle_tab(ui: MainScreen, tab: str) -> None:
    if ui.drawer.tab == tab and (ui.drawer.has_focus or tab == "source"):
        open_tab(ui, None)
    else:
        open_tab(ui, tab, focus=tab != "source")


def open_tab(ui: MainScreen, tab: str | None, focus: bool = False) -> None:
    lost_focus = ui.drawer.has_focus if tab is None else ui.facts.has_focus_within
    ui.minimize()
    if tab == "output":
        ui.drawer.put(tab, output_listing(ui.runs.latest.log_path))
    ui.drawer.open(tab)
    if focus:
        ui.set_focus(ui.drawer)
    elif lost_focus:
        _focus_the_left_pane(ui)


def show_switches(ui: MainScreen, shown: bool) -> None:
    ui.minimize()
    ui.set_class(shown, "-switches-open")
    ui.switches.display, ui.steps.display = shown, not shown
    _focus_the_left_pane(ui)


def next_theme(ui: MainScreen) -> None:
    names = theme_names()
    following = names.index(ui.colours.name) + 1 if ui.colours.name in names else 0
    name = names[following % len(names)]
    ui.set_theme(load_theme(name))
    remember_theme(name)
    ui.notice.say(f"Theme: {name}")


async def show_help(ui: MainScreen) -> None:
    await ui.ask(HelpDialog(ui.wiring.keymap))


async def show_legend(ui: MainScreen) -> None:
    await ui.ask(HelpDialog())


def show_palette(ui: MainScreen) -> None:
    ui.app.push_screen(palette(ui.wiring.keymap))


def _focus_the_left_pane(ui: MainScreen) -> None:
    ui.set_focus(ui.switches if ui.switches.display else ui.steps)
