"""The interface behind which plain fx, ExecuTorch and `torch.compile` differ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.interpret.frozen import FrozenGraph, freeze
from passviz.interpret.rewrites import Rewrites
from passviz.tools.check.live.validity import Rules
from passviz.trace import GraphInfo


class GraphCheck(ABC):
    """Follows one method, with its partitions, or one graph of a compile, through its steps.

    A subclass knows where the graph's inputs come from, what its outputs mean, and what the
    finished artifact is. Running and comparing graphs is the same for all, in `GraphValues`.
    """

    rules = Rules()

    def __init__(self, graph: LiveGraph) -> None:
        self.info: GraphInfo = graph.info
        self.live = graph  # the method as it was last seen
        self.is_finished = False

    def freeze(self, graph: LiveGraph, substitutes: Mapping[Any, Any]) -> FrozenGraph:
        """Return a frozen copy of the method or of a partition. Raises BrokenGraph."""
        return freeze(graph, substitutes=substitutes)

    def rename(self, info: GraphInfo) -> None:
        self.info = info

    def saw(self, graph: LiveGraph) -> None:
        """Take note of the live graph after any step, whether or not it changed."""
        if graph.info.id == self.info.id:
            self.live = graph

    def pass_begins(self, graph: LiveGraph) -> None:  # noqa: B027
        """Take note of whatever the script has changed since the last step."""

    def follow_sizes(  # noqa: B027
        self, step: LiveStep | None, plan: FrozenGraph | None, cause: LiveStep | None
    ) -> None:
        """Check the ranges of dynamic sizes, if the framework promises to keep them."""

    @abstractmethod
    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        """Start to follow the method or a partition. `plan` is None if it is ill formed."""

    @abstractmethod
    def graph_changes(
        self, step: LiveStep, graph: LiveGraph, plan: FrozenGraph | None, rewrites: Rewrites
    ) -> None: ...

    @abstractmethod
    def step_fails(self, graph: LiveGraph) -> None: ...

    @abstractmethod
    def inputs_of(self, plan: FrozenGraph) -> Sequence[Any]:
        """Return values to run one of its graphs on. Raises NotComparable."""

    @abstractmethod
    def finish(self, crashed: bool) -> None:
        """Write the findings and the coverage."""
