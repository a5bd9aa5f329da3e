"""A finding is something that is wrong with a lowering, or worth knowing about it."""

from typing import Literal

from passviz.trace.node import Data

FindingKind = Literal[
    "crash",
    "runtime",
    "invalid-graph",
    "stale-meta",
    "numerics",
    "postcondition",
    "dynamic-size",
    "memory-plan",
    "unshared-state",
    "fake-kernel",
    "iteration-limit",
    "oscillation",
    "unreported-change",
    "discarded",
    "false-modified",
    "undone",
]
Severity = Literal["error", "warning", "note"]
Symptom = Literal[
    "missing-val",  # stale-meta: the node has no meta["val"] at all
    "fails",  # runtime: the program gave no values
    "differs",  # runtime: it gave wrong ones
    "undefined-start",  # runtime: its results need a buffer's initial value, which it lacks
    "large-loss",  # numerics: quantization itself costs much of the accuracy
    "alias",  # numerics: a result has come to share memory with an input or another result
    "uninitialized",  # numerics: a result has come to depend on uninitialized memory
    "refused",  # crash, postcondition: the model was rightly rejected
]


class Spread(Data, frozen=True):
    """The range of a tensor to three digits, and its NaN count. A tiny tensor has no range."""

    low: str = ""
    high: str = ""
    nans: int = 0


class NodeError(Data, frozen=True):
    """How a step changed one node's value."""

    node: int
    before: Spread = Spread()
    after: Spread = Spread()
    # The index and the size of the largest differences. There are none if the values agree.
    largest: tuple[tuple[tuple[int, ...], str], ...] = ()
    relative: float = 0.0  # the norm of the error over that of the old value, up to 1


class Finding(Data, frozen=True):
    """One result of a check. `message` is for people; code goes by the other fields."""

    kind: FindingKind
    severity: Severity
    message: str
    step: int | None = None
    culprit: str | None = None  # the pass that introduced the fault, if one was shown to
    node: int | None = None
    graph: int | None = None  # for a finding without a step
    pattern: str | None = None  # the pattern or handler within the pass
    symptom: Symptom | None = None
    error: str = ""  # what the runtime said as it failed
    unrepaired: bool = False  # the fault was still in the graph when the lowering broke off
    confirmed: bool = False  # a second run has tested its culprit
    replaces: int | None = None  # the index of an earlier finding, which this one replaces
    # `step` is the rewrite after which the graph was run and first went wrong.
    proven: bool = False
    # If the graphs before that rewrite could not be run, the fault lies in `first_step` to `step`.
    first_step: int | None = None
    errors: tuple[NodeError, ...] = ()  # between the graphs before and after `step`
    pass_errors: tuple[NodeError, ...] = ()  # the same for the whole pass, if `step` is inside one
