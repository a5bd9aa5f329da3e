"""What a recording stores about each finished program: sizes and locations, but no weights."""

from __future__ import annotations

from typing import Literal

from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult

PartKind = Literal[
    "constant",  # a tensor that ops on the CPU read
    "initial_state",  # the initial value of a mutable buffer
    "delegate_constant",  # data that a delegate stores outside its blob
    "delegate",  # a delegate's compiled blob
    "program",  # headers, instructions and tables
    "padding",
    "unknown",
]


class TensorForm(Data, frozen=True):
    """How a file stores a tensor."""

    dtype: str  # "int4" and "int2" are packed, so the shape counts values and not bytes
    shape: tuple[int, ...]
    reader: str = ""  # the first op that reads it
    role: Literal["", "scales", "zero points"] = ""
    holds_int4: bool = False  # it is quantized to 4 bits, but each value takes a byte


class StoredPart(Data, frozen=True):
    """A range of bytes in a file. All of a file's padding counts as one part."""

    kind: PartKind
    bytes: int
    file: str = ""  # a .ptd; empty for the .pte
    label: str = ""  # ExecuTorch's name for it, if it belongs to no node
    weights: tuple[int, ...] = ()  # the nodes whose value it is
    serves: tuple[int, ...] = ()  # or the nodes that it belongs to, as scales belong to a weight
    delegates: tuple[int, ...] = ()  # the nodes of the delegates that use it
    same_as: int | None = None  # the index of an earlier part with identical bytes
    resembles: int | None = None  # the index of a part with the same values in another form
    form: TensorForm | None = None  # None unless it is a tensor that passviz can read
    belongs_to: tuple[int, ...] = ()  # for scales and zero points, the indices of their weights
    places: tuple[str, ...] = ()  # the methods and delegates that use it, as the file has them


class PlannedTensor(Data, frozen=True, array_like=True):
    """A tensor's offset and lifetime in an arena. Inputs are at time 0, and each op adds one."""

    node: int | None
    name: str
    dtype: str
    shape: tuple[int, ...]  # at the upper bound of each dynamic size
    offset: int
    bytes: int  # including alignment padding
    first: int
    last: int


class PlannedArena(Data, frozen=True):
    """One block of memory that the runtime must be given for a method."""

    method: str
    memory_id: int
    bytes: int
    tensors: tuple[PlannedTensor, ...] = ()
    is_dynamic: bool = False  # set where there are no nodes to name the dynamic sizes


class NpuMemory(Data, frozen=True):
    """What one Ethos-U partition needs outside the arenas."""

    method: str
    target: str
    system_config: str
    memory_mode: str
    scratch_bytes: int
    weight_bytes: int
    command_bytes: int
    # The SRAM that caches a scratch area in DRAM. Vela reports it, but it is not in the file.
    cache_bytes: int | None


class ProgramLayout(ToolResult, frozen=True):
    """The file layout and the memory plans of one finished program."""

    tool = "size"

    methods: dict[str, int]  # the graph id of each recorded method, by name
    parts: tuple[StoredPart, ...]
    arenas: tuple[PlannedArena, ...]
    npu: tuple[NpuMemory, ...] = ()
