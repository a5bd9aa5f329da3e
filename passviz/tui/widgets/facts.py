"""The panes that show the details of the current step and the selected node."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Container

from passviz.render import ink
from passviz.render.theme import Theme
from passviz.tui.listings.lines import Listing
from passviz.tui.listings.node_facts import node_facts
from passviz.tui.listings.step_facts import match_facts, step_facts
from passviz.tui.state.navigation import Navigator
from passviz.tui.widgets.graph_pane import GraphPane
from passviz.tui.widgets.text_pane import TextPane


class FactsPanes(Container):
    """Holds the step details pane and the node details pane."""

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.step = TextPane(theme, id="step-facts")
        self.node = TextPane(theme, id="inspector")
        self._subject: object = None
        self._node: object = None

    def compose(self) -> ComposeResult:
        yield from (self.step, self.node)

    def show(self, navigator: Navigator, graph: GraphPane) -> None:
        trace, here, node = navigator.trace, navigator.place, graph.selected
        subject = navigator.subject
        if subject != self._subject:
            _fill(self.step, step_facts(trace, here))
        diagram, scene = graph.diagram, graph.diagram.viewport.scene
        match = scene.match_around(node.id) if scene and node else None
        if node is None:
            _fill(self.node, Listing())
        elif (subject, match or node) == (self._subject, self._node):
            pass
        elif match:
            _fill(self.node, Listing(match_facts(trace, here, match), caption=match.title))
        else:
            _fill(self.node, node_facts(trace, here, node, diagram.node, diagram.users(node.id)))
        self._subject, self._node = subject, match or node


def _fill(pane: TextPane, listing: Listing) -> None:
    """Show a listing in a pane, keeping the scroll position if its caption is unchanged."""
    pane.show(listing, keep_place=listing.caption == pane.listing.caption)
    pane.border_title = ink.line(listing.caption)
