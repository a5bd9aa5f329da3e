"""The task that `delegation` gives to the worker, and the results that the worker stores."""

from __future__ import annotations

from passviz.protocol.request import Task
from passviz.trace.conditions import Refusal
from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult


class TracePartitioners(Task, frozen=True):
    """Asks the worker to record why each partitioner rejects each op."""

    tool = "delegation"


class PartitionerRun(Data, frozen=True):
    """One partitioner's decisions on one method."""

    name: str
    method: int  # the id of the method's graph
    # Each refusal, with the nodes that it applies to.
    refused: tuple[tuple[Refusal, tuple[int, ...]], ...] = ()
    configs: tuple[str, ...] = ()  # the ops of a config-based partitioner: "add.Tensor"
    # Set if this run only chose which ops to preserve. The rejected ops were then decomposed.
    before_decomposing: bool = False
    # The lines of torch itself in the method's stack traces, such as "linear.py:134". A node has
    # one as its source if the model is a stock layer, and the user can do nothing with it.
    torch_lines: tuple[str, ...] = ()


class PartitionerRuns(ToolResult, frozen=True):
    """The runs that have just ended.

    An empty one is stored at the start, to mark the trace as having the partitioners' reasons.
    """

    tool = "delegation"

    runs: tuple[PartitionerRun, ...] = ()
