"""What a recording stores of each finished program: sizes and places, and never a weight."""

from __future__ import annotations

from typing import Literal

from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult

PartKind = Literal[
    "constant",  # a tensor that ops on the CPU read
    "initial_state",  # the first value of a buffer that a method changes
    "delegate_constant",  # what a delegate stores beside its blob
    "delegate",  # its blob
    "program",  # headers, instructions and tables
    "padding",
    "unknown",
]


class StoredPart(Data, frozen=True):
    """A run of bytes in a file. All of a file's padding is one."""

    kind: PartKind
    bytes: int
    file: str = ""  # a .ptd; empty for the .pte
    label: str = ""  # ExecuTorch's name for it, for want of a node
    weights: tuple[int, ...] = ()  # the nodes whose value it is
    serves: tuple[int, ...] = ()  # or those that it was stored for, as scales are for a weight
    delegates: tuple[int, ...] = ()  # the nodes that hold the delegates which read it
    same_as: int | None = None  # the index of an earlier part with the very same bytes


class PlannedTensor(Data, frozen=True, array_like=True):
    """A tensor's place in an arena. Time 0 is the inputs, and each op takes one tick."""

    node: int | None
    name: str
    dtype: str
    shape: tuple[int, ...]  # at the upper bound of each dynamic size
    offset: int
    bytes: int  # with its alignment
    first: int
    last: int


class PlannedArena(Data, frozen=True):
    """One block of memory that the runtime must be given for a method."""

    method: str
    memory_id: int
    bytes: int
    tensors: tuple[PlannedTensor, ...] = ()


class ProgramLayout(ToolResult, frozen=True):
    """One finished program."""

    tool = "size"

    methods: dict[str, int]  # the graph of each that was recorded
    parts: tuple[StoredPart, ...]
    arenas: tuple[PlannedArena, ...]
