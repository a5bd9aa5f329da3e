"""The times that `passviz profile` stores. They are defined here because other tools read them."""

from __future__ import annotations

from typing import Literal

from passviz.trace.node import Data, Value
from passviz.trace.tool_result import ToolResult

Where = Literal["cpu", "delegate", "npu", "kernel"]
# The times were measured on this machine, read from a device's ETDump, or estimated by Vela.
Basis = Literal["measured", "device", "estimated"]


class OpTime(Data, frozen=True):
    """The time that one op, or one fused kernel, takes in one call of its method."""

    seconds: float
    where: Where
    kernel: str  # the runtime's name for it
    nodes: tuple[int, ...] = ()  # those that it computes, the main one first; empty if unknown
    # Inside a delegate, this is the node that calls it. The call's own entry has only the time
    # that no op inside it accounts for.
    delegate: int | None = None
    cycles: int | None = None  # set for an estimate
    # Set for a bare .pte, which has no nodes: a CPU op's result, or the weight of a delegate's op.
    value: Value | None = None


class MethodTimes(Data, frozen=True):
    """The times of one method, or of one graph that `torch.compile` compiled."""

    method: str
    graph: int
    basis: Basis | None = None  # None if it was not timed, in which case `problem` says why
    problem: str = ""
    seconds: float = 0.0  # of one call, including the time that belongs to no op
    ops: tuple[OpTime, ...] = ()
    runs: int = 0
    quartiles: tuple[float, float] = (0.0, 0.0)  # the sums of the ops' lower and upper quartiles
    machine: str = ""
    threads: int | None = None
    inputs: tuple[str, ...] = ()  # the dtype and shape of each
    inputs_from: str = ""
    waited: float = 0.0  # the fraction of the wall time for which other processes had the core
    unestimated: int = 0  # how many ops and delegate calls an estimate leaves out


class Slowdown(Data, frozen=True):
    """A method's time in this run, divided by its time in a baseline run."""

    method: str
    ratio: float = 1.0
    low: float = 1.0  # the bounds of a 95 % confidence interval
    high: float = 1.0
    rounds: int = 0  # 0 if the two programs are identical, and so were not run
    results_differ: bool = False
    problem: str = ""  # why there is no ratio


class Timings(ToolResult, frozen=True):
    """Everything that one recording timed."""

    tool = "profile"

    methods: tuple[MethodTimes, ...] = ()
    slowdowns: tuple[Slowdown, ...] = ()
