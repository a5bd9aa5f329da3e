"""A spot in a trace that the user can be taken to."""

from typing import NamedTuple


class Place(NamedTuple):
    step: int
    graph: int | None = None  # None: whichever graph suits the step and node
    node: int | None = None
    before: bool = False
