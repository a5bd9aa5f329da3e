"""Reads the tables of a flatbuffer by field number. Damaged data raises `struct.error`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any


class Table:
    """A table of a flatbuffer, built from the position of the offset that points to it."""

    def __init__(self, data: bytes | memoryview, pointer: int = 0) -> None:
        self._data = data
        self._at = self._follow(pointer)
        vtable = self._at - struct.unpack_from("<i", data, self._at)[0]
        (size,) = struct.unpack_from("<H", data, vtable)
        self._offsets = struct.unpack_from(f"<{size // 2}H", data, vtable)[2:]

    def number(self, field: int, form: str = "I", default: int = 0) -> Any:
        """Return a scalar field. `form` is its format character in `struct`."""
        at = self._position(field)
        return struct.unpack_from(f"<{form}", self._data, at)[0] if at else default

    def numbers(self, field: int, form: str = "i") -> tuple[int, ...]:
        start, length = self.vector(field)
        return struct.unpack_from(f"<{length}{form}", self._data, start)

    def text(self, field: int) -> str:
        start, length = self.vector(field)
        return bytes(self._data[start : start + length]).decode(errors="replace")

    def table(self, field: int) -> Table | None:
        at = self._position(field)
        return Table(self._data, at) if at else None

    def tables(self, field: int) -> Iterator[Table]:
        start, length = self.vector(field)
        return (Table(self._data, start + 4 * each) for each in range(length))

    def union(self, field: int) -> tuple[int, Table]:
        """Return the number of a union's member, counted from 1, and its table."""
        return self.number(field, "B"), Table(self._data, self._position(field + 1))

    def vector(self, field: int) -> tuple[int, int]:
        """Return the position of a vector's first element, and its length."""
        if not (pointer := self._position(field)):
            return 0, 0
        at = self._follow(pointer)
        (length,) = struct.unpack_from("<I", self._data, at)
        if at + 4 + length > len(self._data):
            raise struct.error("a vector ends outside its buffer")
        return at + 4, length

    def _position(self, field: int) -> int:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self._at + offset

    def _follow(self, pointer: int) -> int:
        return pointer + int(struct.unpack_from("<I", self._data, pointer)[0])
