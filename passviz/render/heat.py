"""Defines how a tool colours the nodes of a diagram or a picture by a number, such as time.

A tool provides a `heat.py` with this function, which must be cheap because it runs for every step
that is shown:

    heat(trace, step, graph) -> Heat | None    returns its numbers for that graph after that step
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from passviz.render.colour import blend
from passviz.render.labels import printable
from passviz.render.theme import Theme
from passviz.trace import Step, Trace

_BARS = "▁▃▅█"  # one for each band, so that heat can be read without colour
_TINTS = (0.0, 0.08, 0.14, 0.22)  # the opacity of each band's colour behind its node


class NodeHeat(NamedTuple):
    """One node's number."""

    level: float  # from 0 for cold to 1 for the hottest
    text: str  # the number in a few characters, such as "12 %"

    @property
    def band(self) -> int:
        """The index of the colour to use. Only a level of 0 is in the first band."""
        return (self.level > 0) + (self.level > 1 / 3) + (self.level > 2 / 3)

    @property
    def label(self) -> str:
        return f"{_BARS[self.band]} {printable(self.text)}"

    @property
    def colour(self) -> str:
        """The name of the theme colour for this node's number."""
        return ("muted", "changed", "warning", "error")[self.band]

    def background(self, theme: Theme) -> str:
        return blend(getattr(theme, self.colour), theme.background, _TINTS[self.band])


@dataclass(frozen=True)
class Heat:
    """The numbers of the nodes of one graph. A node that was not measured has no entry."""

    title: str  # what the numbers are, such as "share of the time"
    nodes: Mapping[int, NodeHeat]

    @property
    def legend(self) -> str:
        return f"{_BARS} {printable(self.title)}"

    def hottest(self, members: Iterable[int]) -> NodeHeat | None:
        """Return the heat to show for a folded group, which is that of its hottest node."""
        found = max((self.nodes[i] for i in members if i in self.nodes), default=None)
        return found and found._replace(text=f"max {found.text}")


HeatSource = Callable[[Trace, Step, int], Heat | None]
