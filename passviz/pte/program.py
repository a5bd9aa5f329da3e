"""Reads a program's methods, and finds where its files store each piece of data.

The field numbers are those of ExecuTorch's program.fbs and flat_tensor.fbs.
"""

from __future__ import annotations

import mmap
import os
import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

from passviz.pte.flatbuffer import Table

# Each ScalarType's name in torch, and its size in bits.
_SCALAR_TYPES = {
    0: ("uint8", 8),
    1: ("int8", 8),
    2: ("int16", 16),
    3: ("int32", 32),
    4: ("int64", 64),
    5: ("float16", 16),
    6: ("float32", 32),
    7: ("float64", 64),
    8: ("complex32", 32),
    9: ("complex64", 64),
    10: ("complex128", 128),
    11: ("bool", 8),
    12: ("qint8", 8),
    13: ("quint8", 8),
    14: ("qint32", 32),
    15: ("bfloat16", 16),
    16: ("quint4x2", 8),
    17: ("quint2x4", 8),
    22: ("bits16", 16),
    23: ("float8_e5m2", 8),
    24: ("float8_e4m3fn", 8),
    25: ("float8_e5m2fnuz", 8),
    26: ("float8_e4m3fnuz", 8),
    27: ("uint16", 16),
    28: ("uint32", 32),
    29: ("uint64", 64),
}
BITS = {**dict(_SCALAR_TYPES.values()), "int4": 4, "int2": 2}
_INT, _BOOL, _DOUBLE, _TENSOR, _TENSOR_LISTS = 2, 3, 4, 5, (10, 11)
_NUMBERS = {_INT: "q", _BOOL: "?", _DOUBLE: "d"}
_INSTRUCTIONS = {1: "KernelCall", 2: "DelegateCall", 3: "MoveCall", 4: "JumpFalseCall"}


class File:
    """The bytes of a .pte or a .ptd. Before it is saved, ExecuTorch holds them in many pieces."""

    def __init__(self, name: str, pieces: Sequence[Any]) -> None:
        self.name = name  # empty for the .pte
        # A backend may leave a large blob on disk, as a `FileBackedData`.
        pieces = [mapped(piece._path) if hasattr(piece, "_path") else piece for piece in pieces]
        self._pieces = [piece for piece in pieces if len(piece)]
        *self._starts, self.size = accumulate(map(len, self._pieces), initial=0)

    @cached_property
    def contents(self) -> bytes:
        """A copy of the whole file."""
        return b"".join(self._pieces)

    def read(self, start: int, size: int) -> memoryview:
        """Return a range of the file. It is copied only if it spans several pieces."""
        if start + size > self.size:
            raise struct.error("a range ends outside its file")
        views = []
        while size:
            index = bisect_right(self._starts, start) - 1
            views.append(memoryview(self._pieces[index])[start - self._starts[index] :][:size])
            start, size = start + len(views[-1]), size - len(views[-1])
        return views[0] if len(views) == 1 else memoryview(b"".join(views))


class Span(NamedTuple):
    """A range of bytes in a file."""

    file: File
    start: int
    size: int

    def read(self) -> memoryview:
        return self.file.read(self.start, self.size)

    def part(self, offset: int, size: int) -> Span:
        if not 0 <= offset <= offset + size <= self.size:
            raise struct.error("a range ends outside the one that contains it")
        return Span(self.file, self.start + offset, size)


@dataclass(frozen=True)
class Tensor:
    """A tensor among a method's values."""

    dtype: str
    shape: tuple[int, ...]  # at the upper bound of each dynamic size
    dim_order: tuple[int, ...]
    is_dynamic: bool
    name: str  # the file names only external constants, and mutable buffers on request
    is_external: bool  # its data is in a .ptd, under its name
    data: Span | None  # its value or initial value, if the files have it
    place: tuple[int, int] | None  # its memory id and offset, if its memory is planned

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 0 or sorted(self.dim_order) != [*range(len(self.shape))]:
            raise struct.error("a tensor's shape is impossible")

    @property
    def bytes(self) -> int:
        return tensor_bytes(self.dtype, self.shape)


@dataclass(frozen=True)
class Delegate:
    """A partition, as its backend compiled it."""

    backend: str
    blob: Span
    specs: Mapping[str, str]


@dataclass(frozen=True)
class Instruction:
    """One instruction of a method."""

    kind: str  # its class in ExecuTorch's schema, such as "KernelCall"
    name: str  # a kernel's operator, as in "aten::add.out", or a delegate's backend
    args: tuple[int, ...] = ()  # indices of values; a kernel call ends with its result
    delegate: int | None = None

    @property
    def op(self) -> str:
        """The operator without its namespace and overload, such as "add"."""
        return self.name.rpartition("::")[2].partition(".")[0]


@dataclass(frozen=True)
class Method:
    """One execution plan of a program."""

    name: str
    tensors: Mapping[int, Tensor]  # like the next two, by the index of the value
    numbers: Mapping[int, int | float | bool]
    lists: Mapping[int, tuple[int, ...]]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    delegates: tuple[Delegate, ...]
    arenas: Mapping[int, int]  # the size of each, by memory id

    @property
    def is_constant(self) -> bool:
        """Whether it only returns stored values, as the `constant_methods` of a lowering do."""
        return not (self.instructions or self.inputs or self.arenas)

    def tensors_in(self, values: Sequence[int]) -> list[int]:
        """Return those of the values that are tensors, with each list replaced by its items."""
        flat = (item for value in values for item in self.lists.get(value, (value,)))
        return [value for value in flat if value in self.tensors]


@dataclass(frozen=True)
class Program:
    """A .pte with its .ptd files."""

    files: tuple[File, ...]  # the .pte comes first
    methods: tuple[Method, ...]
    named_data: Mapping[str, Span]  # from all the files
    headers: tuple[Span, ...] = field(repr=False)  # the flatbuffer of each file


class CutShort(Exception):
    """A file is shorter than its header says."""

    def __init__(self, file: File, expected: int) -> None:
        self.file, self.expected = file, expected


class WrongData(Exception):
    """A .ptd has a tensor's name, but too few bytes for it."""

    def __init__(self, file: File, tensor: str) -> None:
        self.file, self.tensor = file, tensor


def mapped(path: str | os.PathLike[str]) -> mmap.mmap | bytes:
    """Return a file's bytes, of which only those that are used will be read."""
    with open(path, "rb") as file:
        is_empty = not os.fstat(file.fileno()).st_size
        return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def tensor_bytes(dtype: str, shape: Sequence[int]) -> int:
    return -(-prod(shape) * BITS.get(dtype, 8) // 8)


def program_of(manager: Any) -> Program:
    """Return the program in an `ExecutorchProgramManager`, without copying its weights."""
    data = [
        File(f"{tag.removesuffix('.ptd')}.ptd", cord._buffers)
        for tag, cord in manager._tensor_data.items()
    ]
    return read_program(File("", manager._pte_data._buffers), data)


def read_program(pte: File, data: Sequence[File] = ()) -> Program:
    """Read a program. Raises CutShort, or `struct.error` or LookupError if it is damaged."""
    size, base = pte.size, 0
    if pte.read(8, 4) == b"eh00":  # otherwise the whole file is the flatbuffer
        size, base = struct.unpack("<QQ", pte.read(16, 16))
    elif size % 4:
        raise struct.error("a flatbuffer is a whole number of words")
    header = _header(pte, size)
    root = Table(header.read())
    segments = _segments(pte, base, root.tables(4))
    named, headers = {}, [header]
    for file in data:
        its_header, its_data = read_data_file(file)
        headers.append(its_header)
        named.update(its_data)
    named.update({each.text(0): segments[each.number(1)] for each in root.tables(7)})
    reader = _MethodReader(root, header, segments, named)
    return Program((pte, *data), tuple(map(reader.method, root.tables(1))), named, tuple(headers))


def read_data_file(file: File) -> tuple[Span, dict[str, Span]]:
    """Return the flatbuffer of a .ptd, and its data by key."""
    offset, size, base = struct.unpack("<QQQ", file.read(16, 24))
    header = _header(file, offset + size)
    root = Table(header.read())
    segments = _segments(file, base, root.tables(1))
    return header, {each.text(0): segments[each.number(1)] for each in root.tables(2)}


def _header(file: File, size: int) -> Span:
    if size > file.size:
        raise CutShort(file, size)
    return Span(file, 0, size)


def _segments(file: File, base: int, tables: Iterator[Table]) -> list[Span]:
    spans = [Span(file, base + each.number(0, "Q"), each.number(1, "Q")) for each in tables]
    if (end := max((span.start + span.size for span in spans if span.size), default=0)) > file.size:
        raise CutShort(file, end)
    return spans


class _MethodReader:
    """Reads execution plans, and resolves their references to the program's data."""

    def __init__(
        self, root: Table, header: Span, segments: Sequence[Span], named: Mapping[str, Span]
    ) -> None:
        def subsegments(table: Table | None) -> list[Span]:
            offsets = table.numbers(1, "Q") if table else ()
            whole = segments[table.number(0)] if table and offsets else header
            return [whole.part(offset, whole.size - offset) for offset in offsets]

        self._segments, self._named = segments, named
        self._inline_blobs = [header.part(*each.vector(0)) for each in root.tables(3)]
        # Early releases kept constants inside the flatbuffer.
        inline = [header.part(*each.vector(0)) for each in root.tables(2)]
        self._constants = subsegments(root.table(5)) or inline
        self._states = [subsegments(each) for each in root.tables(6)]

    def method(self, plan: Table) -> Method:
        tensors, numbers, lists = {}, {}, {}
        for index, (kind, value) in enumerate(each.union(0) for each in plan.tables(2)):
            if kind == _TENSOR:
                tensors[index] = self._tensor(value)
            elif kind in _NUMBERS:
                numbers[index] = value.number(0, _NUMBERS[kind])
            elif kind in _TENSOR_LISTS:
                lists[index] = value.numbers(0)
        operators = [f"{op.text(0)}.{op.text(1)}".rstrip(".") for op in plan.tables(6)]
        delegates = tuple(map(self._delegate, plan.tables(7)))
        instructions = tuple(
            _instruction(*each.union(0), operators, delegates)
            for chain in plan.tables(5)
            for each in chain.tables(2)
        )
        # Memory id 0 is reserved for constants.
        arenas = {i: size for i, size in enumerate(plan.numbers(8, "q")) if i and size}
        ends = plan.numbers(3), plan.numbers(4)
        return Method(plan.text(0), tensors, numbers, lists, *ends, instructions, delegates, arenas)

    def _tensor(self, table: Table) -> Tensor:
        dtype, _ = _SCALAR_TYPES.get(table.number(0, "b"), ("unknown", 8))
        shape, index = table.numbers(2), table.number(5)
        planned, extra = table.table(6), table.table(9)
        name, is_external = (extra.text(1), bool(extra.number(2, "b"))) if extra else ("", False)
        data = None
        if is_external:
            data = self._named.get(name)
            if data and data.size < tensor_bytes(dtype, shape):
                raise WrongData(data.file, name)
        elif index:
            own = self._states[extra.number(0, "Q") if extra else 0] if planned else self._constants
            data = own[index].part(0, tensor_bytes(dtype, shape))
        place = None
        if planned:
            place = planned.number(0), planned.number(1) | planned.number(2) << 32
        order, is_dynamic = table.numbers(3, "B"), bool(table.number(8, "b"))
        order = order or tuple(range(len(shape)))
        return Tensor(dtype, shape, order, is_dynamic, name, is_external, data, place)

    def _delegate(self, table: Table) -> Delegate:
        reference = table.table(1)
        in_segment, index = (reference.number(0, "b"), reference.number(1)) if reference else (0, 0)
        blob = (self._segments if in_segment else self._inline_blobs)[index]
        return Delegate(table.text(0), blob, {s.text(0): s.text(1) for s in table.tables(2)})


def _instruction(
    number: int, call: Table, operators: Sequence[str], delegates: Sequence[Delegate]
) -> Instruction:
    kind, first = _INSTRUCTIONS.get(number, "FreeCall"), call.number(0, "i")
    if kind == "KernelCall":
        return Instruction(kind, operators[first], call.numbers(1))
    if kind == "DelegateCall":
        return Instruction(kind, delegates[first].backend, call.numbers(1), first)
    return Instruction(kind, kind, (first, call.number(1, "i")) if kind == "MoveCall" else (first,))
