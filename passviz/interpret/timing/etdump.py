"""Reads the timed events of an ETDump, the flatbuffer that ExecuTorch's runtime writes.

ExecuTorch's own reader imports pandas and converts the file to JSON with `flatc`, which takes
longer than the timed runs themselves.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from passviz.pte.flatbuffer import Table

_IDENTIFIER = b"ED00"
WHOLE_CALL, OPERATOR_CALL, DELEGATE_CALL = "Method::execute", "OPERATOR_CALL", "DELEGATE_CALL"

# These are the positions of fields in the tables of etdump_schema_flatcc.fbs.
_RUN_DATA, _EVENTS, _PROFILE_EVENT = 1, 3, 0
_NAME, _INSTRUCTION, _DELEGATE_NUMBER, _DELEGATE_NAME, _START, _END = 0, 2, 3, 4, 6, 7


class NotAnEtdump(Exception):
    """The bytes are not an ETDump, or are damaged."""


class Event(NamedTuple):
    """One timed span of a call."""

    name: str
    instruction: int
    ticks: int
    in_delegate: bool  # a delegate logged it, for one of its own ops


def calls_in(dump: bytes) -> list[list[Event]]:
    """Return the events of each call of a method. Loading a method is not a call."""
    start = next((at for at in (4, 0) if dump[at + 4 : at + 8] == _IDENTIFIER), None)
    if start is None:  # it comes after the root's offset, and usually after a size as well
        raise NotAnEtdump
    try:
        root = Table(dump, start)
        blocks = [list(_events(block)) for block in root.tables(_RUN_DATA)]
    except struct.error as error:
        raise NotAnEtdump from error
    return [events for events in blocks if any(event.name == WHOLE_CALL for event in events)]


def _events(block: Table) -> Iterator[Event]:
    for entry in block.tables(_EVENTS):
        if event := entry.table(_PROFILE_EVENT):
            inner, number = event.text(_DELEGATE_NAME), event.number(_DELEGATE_NUMBER, "i", -1)
            yield Event(
                inner or event.text(_NAME) or f"op {number}",
                event.number(_INSTRUCTION, "i", -1),
                max(event.number(_END, "Q") - event.number(_START, "Q"), 0),
                bool(inner) or number != -1,
            )
