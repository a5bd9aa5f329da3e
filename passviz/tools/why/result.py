"""The question "why was this node left alone?", and its answer, as they pass between the sides."""

from __future__ import annotations

from typing import Literal

from passviz.protocol.request import Task
from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult

Verdict = Literal[
    "declined",  # a condition in the source turned it down
    "mismatch",  # no pattern matched there
    "not-reached",  # the pass returned or left its loop first
    "not-looked-at",
    "no-config",  # the partitioner knows nothing of its op
    "changed",
    "delegated",
    "switched-off",
    "absent",  # it was not in the graph that the pass or the partitioner was given
    "no-partitioner",
    "unknown",
]


class Question(Task, frozen=True):
    """Which node a re-run is to watch, and in which pass."""

    tool = "why"

    node: int
    name: str  # the node's, by which a re-run knows that it has come the same way
    by: str | None = None  # a pass; None asks the partitioner
    run: int = 0  # the K of Name#K
    rewritten: tuple[int, ...] = ()  # the current nodes when that pass made its edits
    fails: bool = False  # the pass is known to raise
    asides: tuple[str, ...] = ()  # what the trace adds to the answer


class Condition(Data, frozen=True):
    """One test in a pass's source, as it came out."""

    at: str  # "fuse.py:57"
    path: str
    function: str
    code: tuple[str, ...]  # its lines, the first of which is `first_line`
    first_line: int
    facts: tuple[str, ...]  # "`len(conv.users) > 1` is true", for each operand that decided it
    values: tuple[tuple[str, str], ...] = ()  # what the pass itself computed in those operands
    effect: str = ""  # "so: continue"


class Answer(ToolResult, frozen=True):
    """Why a node was left alone."""

    tool = "why"

    verdict: Verdict
    reason: str
    at: str | None = None
    conditions: tuple[Condition, ...] = ()  # each is explained by the next; the last decided
    details: tuple[str, ...] = ()
    by: str | None = None  # the partitioner's name
