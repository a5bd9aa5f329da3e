"""How the graph is shown, and in which colours."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passviz.render.diagram import Mode
from passviz.render.theme import load_theme, remember_theme, theme_names
from passviz.tui.widgets.graph_pane import Form

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


def flip(ui: Debugger) -> None:
    ui.navigator.view_side(not ui.navigator.before or ui.graph.form != "diagram")
    ui.graph.form = "diagram"


def toggle_form(ui: Debugger, form: Form) -> None:
    ui.graph.form = "diagram" if ui.graph.form == form else form


def toggle_mode(ui: Debugger, mode: Mode) -> None:
    if ui.graph.form == "code":
        ui.graph.form = "diagram"
    ui.graph.set_mode("all" if ui.graph.diagram.mode == mode else mode)


def next_theme(ui: Debugger) -> None:
    names = theme_names()
    following = names.index(ui.colours.name) + 1 if ui.colours.name in names else 0
    name = names[following % len(names)]
    ui.set_theme(load_theme(name))
    remember_theme(name)
    ui.notice.say(f"Theme: {name}")
