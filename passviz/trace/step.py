"""One step of a lowering: a stage, a pass, a loop turn or a single edit."""

from __future__ import annotations

from typing import Literal

from msgspec import field

from passviz.trace.node import Data

Kind = Literal["stage", "graph", "round", "pass", "iteration", "rewrite", "between"]
Status = Literal["changed", "unchanged", "skipped", "failed"]
Rule = Literal["option", "file", "all", "default", "required", "program"]
LoopEnd = Literal["converged", "limit", "stopped"]

# The name of the step for a failure after a compiled graph's last pass.
CODE_GENERATION = "code generation"


class Error(Data, frozen=True):
    """The exception that made a step fail."""

    type: str
    message: str
    at: str | None = None  # "file.py:57"
    node: int | None = None  # the current node
    traceback: str = ""


class Match(Data, frozen=True):
    """The nodes that a rewrite matched. `pattern` is empty if no matcher ran."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    pattern: str = ""
    graph: int = 0
    applied: bool = True


class Source(Data, frozen=True):
    """A pass's file. Locations name it by `label`, which is unique within a trace."""

    label: str
    path: str
    text: str


class Step(Data, frozen=True):
    """A stage, a partition, a round, a pass, a loop turn, a rewrite or a change between passes."""

    kind: Kind
    name: str
    graph: int | None = None  # the outermost graph that it works on

    # The reader derives these fields from the step's position in the file.
    id: int = 0
    parent: int | None = None
    key: str = ""
    status: Status = "unchanged"
    span: tuple[int, int] = (0, 0)  # its range in the trace's sequence of deltas
    run: int = 0  # for a pass, the K of Name#K
    discarded: bool = False  # the lowering did not use its result
    finished: bool = True  # False while it runs, or where the trace ends inside it

    seconds: float | None = None
    at: str | None = None  # a pass's definition, a loop's head or an edit's line
    error: Error | None = None
    notes: tuple[str, ...] = ()  # what the recorder could not see, and warnings

    # These fields are for passes.
    claimed_modified: bool | None = None
    skip_reason: str | None = None
    rule: Rule = "default"
    required: bool = False
    switchable: bool = True
    # The user wrote it, as opposed to torch, ExecuTorch or an installed library.
    users: bool = False
    matches: tuple[Match, ...] = ()  # all that its matchers found, applied or not
    patterns: tuple[str, ...] = ()  # its named patterns that matched, or that a switch names

    # These fields are for rewrites and iterations.
    match: Match | None = None
    pattern: str = ""  # the named pattern that made it or failed in it, as a switch names it
    current_node: int | None = field(default=None, name="hand")  # the file format has that name
    tick: int = 0  # how many loop turns and retraced nodes of its pass came before it
    loop: str = ""  # for a turn or a round: its loop's function, or its manager
    turn: int = 0  # its number in this run of its loop, from 1
    turns: int = 0  # how many turns that run had; 0 until it has ended
    loop_end: LoopEnd | None = None  # on the last turn of a loop, where known

    reverts: int | None = None  # for a `between` step, the pass whose result was not used


def split_location(at: str) -> tuple[str, int]:
    """Split "file.py:57" into ("file.py", 57). The line is 0 if there is none."""
    label, _, line = at.rpartition(":")
    return (label, int(line)) if line.isdecimal() and len(line) < 10 else (at, 0)
