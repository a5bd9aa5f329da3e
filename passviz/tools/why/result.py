"""The question "why was this node left alone?", and its answer, as they pass between the sides."""

from __future__ import annotations

from typing import Literal

from passviz.protocol.request import Task
from passviz.trace.conditions import Condition
from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult

Verdict = Literal[
    "declined",  # a condition in the source turned it down
    "mismatch",  # no pattern matched there
    "not-reached",  # the pass returned or left its loop first
    "not-looked-at",
    "in-branch",  # it sits inside a branch or a loop body that was not entered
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
    by: str | None = None  # a pass; None asks the partitioners, or Inductor's patterns
    run: int = 0  # the K of Name#K
    rewritten: tuple[int, ...] = ()  # the current nodes when that pass made its edits
    fails: bool = False  # the pass is known to raise
    asides: tuple[str, ...] = ()  # what the trace adds to the answer
    branch: str = ""  # the branch or loop body that holds the node
    last_step: int = 0  # where given, the run is of no use after this step
    target: str = ""
    method: str | None = None
    graph: str = ""  # the path of the node's graph
    # Under torch.compile: the node and the ATen ops made from it, which patterns are asked about.
    nodes: tuple[int, ...] = ()
    pattern: str = ""  # the one that is asked

    @property
    def asks_partitioners(self) -> bool:
        return self.by is None and not self.nodes


class DrawnOp(Data, frozen=True):
    """An op of a pattern, beside the node in its place. Either may be empty."""

    pattern: str
    graph: str
    state: Literal["same", "differs", "untried"] = "differs"
    other_readers: tuple[str, ...] = ()  # of the node, which the pattern does not have


class Answer(Data, frozen=True):
    """Why a node was left alone."""

    verdict: Verdict
    reason: str
    at: str | None = None
    conditions: tuple[Condition, ...] = ()  # each is explained by the next; the last decided
    details: tuple[str, ...] = ()
    by: str | None = None  # the partitioner's name, or the pass that tried the pattern
    label: str = ""  # that name, with #K where the method had several such
    method: str | None = None
    graph: str = ""  # the path of the node's graph
    partitioners: tuple[Answer, ...] = ()  # what each that refused it had against it
    replacements: tuple[Replacement, ...] = ()
    is_compiled: bool = False  # the node is one of torch.compile's
    pattern: str = ""  # the one that a trace shows to have matched it
    drawing: tuple[DrawnOp, ...] = ()  # through the first difference, to the pattern's output
    patterns: tuple[NearPattern, ...] = ()  # Inductor's, the nearest first


class NearPattern(Data, frozen=True):
    """One of Inductor's patterns, and what kept it from the node."""

    name: str
    pass_name: str  # the pass that tried it
    run: int
    at: str | None  # its definition
    agreeing: int  # how many of its ops the graph has there
    size: int
    answer: Answer


class Replacement(Data, frozen=True):
    """An op that does the work of a decomposed node, and what the partitioners made of it."""

    node: int
    name: str
    target: str
    answer: Answer


class Reply(ToolResult, frozen=True):
    """What a re-run stores: the question as it starts, and again with the answer."""

    tool = "why"

    question: Question
    answer: Answer | None = None


STRAYED = Answer(
    "unknown",
    "This run did not come the way that the trace did. If the model, a pass or a package has "
    "changed since, record it again.",
)
