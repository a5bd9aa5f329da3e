"""What `delegation` asks of a worker, and what the worker stores in the trace."""

from __future__ import annotations

from passviz.protocol.request import Task
from passviz.trace.conditions import Refusal
from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult


class TracePartitioners(Task, frozen=True):
    """Asks for the reason behind each op that a partitioner leaves out."""

    tool = "delegation"


class PartitionerRun(Data, frozen=True):
    """One partitioner's decisions on one method."""

    name: str
    method: int  # its graph
    refused: tuple[tuple[Refusal, tuple[int, ...]], ...] = ()  # each with the nodes that met it
    configs: tuple[str, ...] = ()  # the ops of a config-based partitioner: "add.Tensor"
    # It was asked which ops to keep whole, and those that it refused were then decomposed.
    before_decomposing: bool = False


class PartitionerRuns(ToolResult, frozen=True):
    """Stored as they end. One with no run says that partitioners were traced from the start."""

    tool = "delegation"

    runs: tuple[PartitionerRun, ...] = ()
