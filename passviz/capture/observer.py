"""The interface through which observers see a lowering's live graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from types import FrameType
from typing import TYPE_CHECKING, Any

from passviz.ownership import is_users_pass
from passviz.trace import Delta, GraphInfo, Node, Step

if TYPE_CHECKING:  # a worker has observers before the program that it runs has imported torch
    import torch
    from torch import fx

IdOf = Callable[["fx.Node"], int | None]  # a node's identity in the trace

INDUCTOR = "inductor"


@dataclass(eq=False)
class LiveCompile:
    """One compile: a frame of `torch.compile`, a recompile of one, or a call of AOTInductor."""

    name: str  # its compile id, such as "0/0"
    # These are the program's own tensors, including weights, so clone them before use. The list is
    # emptied when the compile ends.
    inputs: Sequence[Any]
    ahead_of_time: bool = False
    backend: str = INDUCTOR  # or the name of another backend of `torch.compile`
    partitioner: LiveStep | None = None  # the step that split its joint graph, once it has run


@dataclass(frozen=True)
class LivePattern:
    """One use of one of Inductor's patterns."""

    name: str
    entry: Any  # the PatternEntry
    match: Any
    node: fx.Node  # where the match begins
    tick: int  # `Step.tick` of its rewrite


@dataclass(frozen=True)
class LiveGraph:
    """The current state of a method or a partition. The lowering owns it, so never edit it."""

    info: GraphInfo
    module: fx.GraphModule
    program: Any  # the ExportedProgram that it last belonged to, or None; its graph may be older
    weights: Mapping[fx.Node, torch.Tensor]  # what each weight placeholder holds at this moment
    id_of: IdOf  # also works for nodes in branches
    # This returns the recorded graph that a live graph is a version of.
    info_of: Callable[[fx.Graph], GraphInfo | None] = lambda graph: None
    compile: LiveCompile | None = None  # set for the graphs of a compile, and for their subgraphs
    graph: fx.Graph | None = None  # newer than the module's graph, if a pass returned a bare graph


@dataclass(frozen=True)
class LivePart:
    """A step inside a pass, or the pass itself, with deltas that were written directly in it."""

    id: int
    step: Step
    deltas: Sequence[Delta]


@dataclass(frozen=True)
class LiveStep:
    """An outermost pass, or a change between passes."""

    id: int
    kind: str  # "pass" or "between"
    name: str
    run: int  # for a pass, the K of Name#K
    stage: str  # the innermost stage around it, or ""
    subject: Any  # the pass object or function; None between passes and for top-level script code
    parts: Sequence[LivePart] = ()  # in `step_ends`, every delta of a pass in the order written
    already_running: bool = False  # its function was noticed mid-call, so it cannot be patched

    @property
    def culprit(self) -> str | None:
        """The pass to blame for this step, or None for a change between passes."""
        return self.name if self.kind == "pass" else None

    @property
    def is_shipped(self) -> bool:
        """Whether the step belongs to a pipeline, whose later passes may repair what it leaves.
        This is False for the user's own passes."""
        return self.kind != "pass" or not is_users_pass(self.subject)


@dataclass(frozen=True)
class LiveProgram:
    """A finished program."""

    methods: Mapping[str, GraphInfo]
    manager: Any  # what the lowering's last stage returned
    write_to: Callable[[Any], None]  # writes the .pte to a file, with no copy of the weights

    @cached_property
    def pte(self) -> bytes:
        file = BytesIO()
        self.write_to(file)
        return file.getvalue()


class Observer:
    """Receives the events of a recording. Override the methods that you need.

    The recorder ignores whatever these methods do with other graphs. It calls them outside torch's
    dispatch modes, and never from two threads at once.
    """

    def graph_appears(self, graph: LiveGraph) -> None:
        """Called when a method or a partition is first seen, before any edit to it."""

    def graph_renamed(self, info: GraphInfo) -> None:
        """Called when a method that was seen under a default name gets its real one."""

    def pass_due(self, name: str, run: int) -> None:
        """Called before an outermost pass, when its switch is not yet decided and nothing is
        written."""

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        """Called just before an outermost pass runs. It is not called for a skipped pass."""

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        """Called once a step is in the trace, so that findings may refer to it."""

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        """Called just before a pass runs inside another pass."""

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        """Called after such a pass, which is not yet in the trace."""

    def compile_begins(self, compile: LiveCompile) -> None:
        """Called when a compile starts. Each of its stages then calls `graph_appears`."""

    def matcher_begins(self, matcher: Any, graph: fx.Graph) -> None:
        """Called inside a pass, before a PatternMatcherPass tries its patterns."""

    def pattern_begins(self, pattern: LivePattern) -> None:
        """Called when a pattern has matched and passed its `extra_check`. It may still do
        nothing."""

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        """Called after a pattern, with the nodes that it created, edited or erased. If its
        `extra_check` raises, this is called without `pattern_begins`."""

    def graph_finished(self, graph: LiveGraph) -> None:
        """Called after the last pass of a compile's stage."""

    def graph_compiled(self, graph: LiveGraph, compiled: Any) -> None:
        """Called when Inductor has generated the code of a forward or a backward graph."""

    def backend_returned(self, graph: LiveGraph, compiled: Any) -> None:
        """Called when a backend other than Inductor returns the function that replaces a graph."""

    def program_finished(self, program: LiveProgram) -> None:
        """Called when a lowering has built a program. A script may build several."""

    def extra_programs(self) -> Mapping[str, Any]:
        """Called just before the recording ends. Return exported programs, by method name, that no
        pass has run on but that the trace should have."""
        return {}

    def recording_ends(self, error: BaseException | None) -> None:
        """Called when the recording ends. Findings and notes can still be written."""

    def node_described(self, node: Node, live: fx.Node, held: Any) -> None:
        """Called when the recorder makes `node`, a new description of `live` that a delta may use.

        `held` is the weight or submodule behind it, if any. This is called in the middle of the
        recorder's own work, and possibly under torch's dispatch modes, so it must be quick.
        """

    def turn(
        self, step: LiveStep, tick: int, frame: FrameType, current_node: fx.Node | None
    ) -> bool:
        """Called at each loop turn or retraced node inside a pass. `tick` is `Step.tick`.

        Return True to skip a turn of a probed `for` loop. Other turns cannot be skipped.
        """
        return False
