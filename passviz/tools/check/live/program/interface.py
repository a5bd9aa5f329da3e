"""Makes a copy of a .pte whose methods have other inputs and outputs, and the same code.

The runtime's Python bindings cannot pass a string, and show no buffer. In the copy, strings are not
inputs, and the buffers are outputs.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

# The numbers of fields in program.fbs, which a flatbuffer schema never changes.
_PLANS, _INPUTS, _OUTPUTS, _CHAINS, _INSTRUCTIONS = 1, 3, 4, 5, 2
_HEADER_MAGIC, _HEADER_SIZES = slice(8, 12), 16  # then the program's size and the segments' start
_ALIGNMENT = 1 << 16  # segments move by a multiple of any page size


def with_interfaces(
    pte: bytes, interfaces: Mapping[int, tuple[Sequence[int], Sequence[int]]]
) -> bytes:
    """Return the copy. `interfaces` has the indices of the inputs and outputs of each method."""
    has_header = pte[_HEADER_MAGIC] == b"eh00"
    size, segments = struct.unpack_from("<QQ", pte, _HEADER_SIZES) if has_header else (len(pte), 0)
    program = bytearray(pte[:size]) + bytes(-size % 8)
    plans = _target(program, _field(program, _target(program, 0), _PLANS))
    for index, lists in interfaces.items():
        plan = _target(program, plans + 4 + 4 * index)
        for number, values in zip((_INPUTS, _OUTPUTS), lists, strict=True):
            field = _field(program, plan, number)
            struct.pack_into("<I", program, field, len(program) - field)
            program += struct.pack(f"<I{len(values)}i", len(values), *values)
    if not has_header:
        return bytes(program)
    moved = segments and segments + -(-(len(program) - size) // _ALIGNMENT) * _ALIGNMENT
    struct.pack_into("<QQ", program, _HEADER_SIZES, len(program), moved)
    return bytes(program.ljust(moved, b"\0")) + (pte[segments:] if segments else b"")


def shortened(pte: bytes, method: int, instructions: int) -> bytes:
    """Return a copy in which a method ends after its first few instructions."""
    program = bytearray(pte)
    plans = _target(program, _field(program, _target(program, 0), _PLANS))
    chains = _target(program, _field(program, _target(program, plans + 4 + 4 * method), _CHAINS))
    length = _target(program, _field(program, _target(program, chains + 4), _INSTRUCTIONS))
    struct.pack_into("<I", program, length, instructions)
    return bytes(program)


def _target(data: bytearray, place: int) -> int:
    return place + struct.unpack_from("<I", data, place)[0]


def _field(data: bytearray, table: int, number: int) -> int:
    vtable = table - struct.unpack_from("<i", data, table)[0]
    return table + struct.unpack_from("<H", data, vtable + 4 + 2 * number)[0]
