"""How observers see a lowering's live graphs while the recorder follows it."""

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
    """One call of Inductor: a frame of `torch.compile`, a recompile of one, or AOTInductor."""

    name: str  # its compile id, such as "0/0"
    # The program's own values, weights included: clone before use. Empty once the call is over.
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
    """A method or a partition as it stands. It is the flow's own: read it, never edit it."""

    info: GraphInfo
    module: fx.GraphModule
    program: Any  # the ExportedProgram that it last belonged to, or None; its graph may be older
    weights: Mapping[fx.Node, torch.Tensor]  # what each weight placeholder holds at this moment
    id_of: IdOf  # in branches too
    # The recorded graph that a live one is a version of.
    info_of: Callable[[fx.Graph], GraphInfo | None] = lambda graph: None
    compile: LiveCompile | None = None  # for a graph of Inductor's, and for its subgraphs
    graph: fx.Graph | None = None  # ahead of the module's, where a pass returned a bare graph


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
    subject: Any  # the pass object or function; None between passes
    parts: Sequence[LivePart] = ()  # in `step_ends`, every delta of a pass in the order written

    @property
    def culprit(self) -> str | None:
        """What happens between passes is the work of none of them."""
        return self.name if self.kind == "pass" else None

    @property
    def is_shipped(self) -> bool:
        """False for a user's own pass, which cannot lean on what a pipeline does next."""
        return self.kind != "pass" or not is_users_pass(self.subject)


@dataclass(frozen=True)
class LiveProgram:
    """A finished program."""

    methods: Mapping[str, GraphInfo]
    manager: Any  # what the flow's last stage returned
    write_to: Callable[[Any], None]  # writes the .pte to a file, with no copy of the weights

    @cached_property
    def pte(self) -> bytes:
        file = BytesIO()
        self.write_to(file)
        return file.getvalue()


class Observer:
    """Is told of each event of a recording. Override what you need.

    The recorder ignores whatever these methods do with other graphs, and calls them outside torch's
    dispatch modes.
    """

    def graph_appears(self, graph: LiveGraph) -> None:
        """A method or a partition is seen for the first time."""

    def graph_renamed(self, info: GraphInfo) -> None:
        """A method that was seen before the flow named it has its name."""

    def pass_due(self, name: str, run: int) -> None:
        """An outermost pass is next. Its switch is undecided, and nothing of it is written."""

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        """An outermost pass is about to run. Skipped passes are not announced."""

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        """The step is in the trace, so findings may name it."""

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        """A pass is about to run inside another."""

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        """It is over, but not yet in the trace."""

    def compile_begins(self, compile: LiveCompile) -> None:
        """Inductor is called. Each of its stages then has a graph that appears."""

    def matcher_begins(self, matcher: Any, graph: fx.Graph) -> None:
        """Inside a pass, a PatternMatcherPass is about to try its patterns."""

    def pattern_begins(self, pattern: LivePattern) -> None:
        """It matched and its `extra_check` agreed. Its handler may still decline."""

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        """`touched` are the nodes that it made, edited or erased. One whose `extra_check` raises
        ends without having begun."""

    def graph_finished(self, graph: LiveGraph) -> None:
        """The last pass of a compile's stage has run."""

    def graph_compiled(self, graph: LiveGraph, compiled: Any) -> None:
        """Inductor has generated the code of a forward or a backward graph."""

    def backend_returned(self, graph: LiveGraph, compiled: Any) -> None:
        """A backend other than Inductor has returned the function that runs in a graph's place."""

    def program_finished(self, program: LiveProgram) -> None:
        """The flow has made a program. A script may make several."""

    def recording_ends(self, error: BaseException | None) -> None:
        """The lowering is over. Findings and notes can still be written."""

    def node_described(self, node: Node, live: fx.Node, held: Any) -> None:
        """The recorder has made `node`, a new description of `live`, which a delta may refer to.

        `held` is the weight or submodule behind it, if any. This is called in the middle of the
        recorder's own work, and possibly under torch's dispatch modes, so it must be quick.
        """

    def turn(self, step: LiveStep, tick: int, frame: FrameType, hand: fx.Node | None) -> bool:
        """A loop turn or a retraced node begins inside the pass; `tick` is `Step.tick`.

        Return True to skip a turn of a `for` loop. Other turns cannot be skipped.
        """
        return False
