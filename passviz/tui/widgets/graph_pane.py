"""The graph pane in the middle of the screen."""

from __future__ import annotations

from typing import Literal

from textual.app import ComposeResult

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import graph_path, orphans
from passviz.render import ink
from passviz.render.diagram import Mode
from passviz.render.steps import step_label
from passviz.render.text.titles import has_several_methods
from passviz.render.theme import Theme
from passviz.trace import Node, Step, Trace
from passviz.tui.listings.code_diff import code_diff
from passviz.tui.listings.lines import Line, Listing
from passviz.tui.state.navigation import Navigator
from passviz.tui.widgets.diagram_view import DiagramView, Overview
from passviz.tui.widgets.line_cache import CachedLines
from passviz.tui.widgets.text_pane import TextPane

Form = Literal["diagram", "side by side", "code"]

_MODE_WORDS = {"modules": "by module", "change": "only the change", "node": "around one node"}


class GraphPane(CachedLines):
    """Shows the step's graph as one diagram, as two side by side, or as a diff of its code."""

    DEFAULT_CSS = "GraphPane { layout: horizontal; overflow: hidden hidden; }"
    ALLOW_MAXIMIZE = True

    def __init__(self, theme: Theme) -> None:
        super().__init__(classes="pane")
        self.form: Form = "diagram"
        self.diagram = DiagramView(theme, id="diagram")  # holds the selection in every form
        self.earlier = DiagramView(theme, id="earlier")
        self.text = TextPane(theme, id="code")
        self._overview = Overview(self.diagram)
        self._subject: object = None

    @property
    def selected(self) -> Node | None:
        node_id = self.diagram.selected
        return None if node_id is None else self.diagram.node(node_id)

    @property
    def fold_hint(self) -> str:
        """The footer label for the fold key if a large match is selected, and otherwise empty."""
        viewport = self.diagram.viewport
        match = viewport.match_at_cursor if self.form != "code" else None
        return "" if match is None else "open" if viewport.is_match_folded(match) else "fold"

    def compose(self) -> ComposeResult:
        yield from (self.earlier, self.diagram, self._overview, self.text)

    def show(self, navigator: Navigator) -> None:
        trace, step, graph = navigator.trace, navigator.step, navigator.graph
        subject = navigator.subject, self.form, self.diagram.mode
        if subject == self._subject:
            return
        self._subject = subject
        self._arrange(self.form)
        self.diagram.show(trace, step, graph, navigator.before and self.form == "diagram")
        if self.form == "side by side":
            self.earlier.show(trace, step, graph, before=True)
        if self.form == "code":
            self.text.show(code_diff(trace, navigator.place))
        self.border_title = ink.line(_breadcrumb(trace, step))
        self.border_subtitle = ink.line(" · ".join(filter(None, self._captions(navigator))))

    def show_message(self, lines: list[Line]) -> None:
        self._arrange("code")
        self._subject = None
        self.text.show(Listing(lines))
        self.border_title = self.border_subtitle = ""

    def set_mode(self, mode: Mode) -> None:
        self.diagram.set_mode(mode)
        self.earlier.set_mode(mode)

    def set_theme(self, theme: Theme) -> None:
        for view in (self.diagram, self.earlier):
            view.set_theme(theme)

    def share_selection(self) -> None:
        if self.form == "side by side" and self.diagram.selected is not None:
            self.earlier.follow(self.diagram.selected)

    def on_diagram_view_selected(self, message: DiagramView.Selected) -> None:
        if self.form == "side by side" and message.node_id == self.earlier.selected:
            self.diagram.select(message.node_id)

    def _arrange(self, form: Form) -> None:
        had_focus = self.has_focus_within
        self.earlier.display = form == "side by side"
        self.diagram.display = self._overview.display = form != "code"
        self.text.display = form == "code"
        if had_focus and not (self.screen.focused and self.screen.focused.display):
            self.screen.set_focus(self.text if form == "code" else self.diagram)

    def _captions(self, navigator: Navigator) -> list[str]:
        trace, graph = navigator.trace, navigator.graph
        side = "BEFORE" if navigator.before else "after"
        captions = [{"side by side": "before │ after", "code": "code diff"}.get(self.form, side)]
        if graph is not None and len(trace.graphs) > 1:
            orphaned = trace.graphs[graph].parent and graph in orphans(trace, navigator.step)
            several = has_several_methods(trace)
            name = graph_path(trace, graph) if several else trace.graphs[graph].name
            captions.append(name + (" (orphaned)" if orphaned else ""))
        if self.form != "code" and (scene := self.diagram.viewport.scene) and scene.view.heat:
            captions.append(scene.view.heat.legend)
        captions.append(_MODE_WORDS.get(self.diagram.mode, ""))
        return [*captions, "K legend" * (self.form != "code")]


def _breadcrumb(trace: Trace, step: Step) -> str:
    """Return the path from the pass to the step, such as `FusePass › iteration 2 › rewrite 1:
    relu`.
    """
    around = owning_step(trace, step)
    path = [s for s in (step, *trace.ancestors(step)) if s.id >= around.id]
    return " › ".join(map(step_label, reversed(path)))
