"""The question that `why` sends to the worker, and the answer that comes back."""

from __future__ import annotations

from typing import Literal

from passviz.protocol.request import Task
from passviz.trace.conditions import Condition
from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult

Verdict = Literal[
    "declined",  # a condition in the source rejected it
    "mismatch",  # no pattern matched there
    "not-reached",  # the pass returned, or exited its loop, before reaching it
    "not-looked-at",
    "in-branch",  # it is inside a branch or a loop body that was not entered
    "no-config",  # the partitioner has no config for its op
    "changed",
    "delegated",
    "switched-off",
    "absent",  # it was not in the graph that the pass or the partitioner was given
    "no-partitioner",
    "unknown",
]


class IterationPlace(Data, frozen=True):
    """Identifies one iteration within a run of a pass."""

    at: str  # the loop's file and line
    turn: int
    turns: int  # how many turns this run of the loop had
    run: int  # its index among the loop's runs that had as many turns
    runs: int  # how many such runs there were


class Question(Task, frozen=True):
    """Tells a re-run which node to trace, and in which pass."""

    tool = "why"

    node: int
    name: str  # the node's name, which a re-run checks to detect that it has diverged
    by: str | None = None  # the pass, or None for the partitioners or Inductor's patterns
    run: int = 0  # the K of Name#K
    rewritten: tuple[int, ...] = ()  # the nodes that the pass did rewrite
    fails: bool = False  # the pass is known to raise
    notes: tuple[str, ...] = ()  # sentences from the first trace to append to the answer
    branch: str = ""  # the branch or loop body that holds the node
    last_step: int = 0  # if set, the re-run stops after this step
    target: str = ""
    method: str | None = None
    graph: str = ""  # the path of the node's graph
    # Under torch.compile, these are the node and the ATen ops made from it.
    nodes: tuple[int, ...] = ()
    pattern: str = ""  # if set, only this pattern is examined
    iteration: IterationPlace | None = None  # if set, only this iteration is examined

    @property
    def asks_partitioners(self) -> bool:
        return self.by is None and not self.nodes


class DrawnOp(Data, frozen=True):
    """One row of a drawing: a pattern's op and the corresponding node. Either may be empty."""

    pattern: str
    graph: str
    state: Literal["same", "differs", "untried"] = "differs"
    other_users: tuple[str, ...] = ()  # users of the node that the pattern does not have


class Answer(Data, frozen=True):
    """Why a node was not rewritten or not delegated."""

    verdict: Verdict
    reason: str
    at: str | None = None
    # Each is caused by the next, and the last is the root cause.
    conditions: tuple[Condition, ...] = ()
    details: tuple[str, ...] = ()
    by: str | None = None  # the partitioner's name, or the pass that tried the pattern
    label: str = ""  # `by`, with #K if the method had several partitioners of that name
    method: str | None = None
    graph: str = ""  # the path of the node's graph
    partitioners: tuple[Answer, ...] = ()  # one answer for each partitioner that rejected it
    replacements: tuple[Replacement, ...] = ()
    is_compiled: bool = False  # the node is from torch.compile
    pattern: str = ""  # the pattern that matched it, according to the trace
    # From just before the first difference to the pattern's output.
    drawing: tuple[DrawnOp, ...] = ()
    patterns: tuple[NearPattern, ...] = ()  # Inductor's patterns, the closest first


class NearPattern(Data, frozen=True):
    """An Inductor pattern that came close to rewriting the node, and why it did not."""

    name: str
    pass_name: str  # the pass that tried it
    run: int
    at: str | None  # where it is defined
    agreeing: int  # how many of its ops the graph has there
    size: int
    answer: Answer


class Replacement(Data, frozen=True):
    """One of the main ops of a decomposed node, with the partitioners' decision on it."""

    node: int
    name: str
    target: str
    answer: Answer


class Reply(ToolResult, frozen=True):
    """The result that a re-run stores: once without an answer at the start, then with it."""

    tool = "why"

    question: Question
    answer: Answer | None = None


DIVERGED = Answer(
    "unknown",
    "The re-run does not match the trace. If the model, a pass or a package has changed since "
    "the trace was made, record it again.",
)
