"""The limits that keep a malicious or damaged trace from using much memory or time."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from passviz.trace import records

MAX_FILE_BYTES = 1 << 30
MAX_STEPS = 2_000_000
MAX_DEPTH = 100
MAX_NODES = 1_000_000  # in one graph
MAX_LINE_BYTES = 128 << 20
MAX_NESTING = 50  # of lists in arguments, and of tuples in a value
MAX_KEY_CHARACTERS = 1 << 28  # over all steps: each key repeats the names around its step

_STEP_STARTS = (b'\n{"t":"leaf"', b'\n{"t":"open"')
_SHORTEST_STEP_BYTES = 23


class TooLarge(ValueError):
    """A trace is past one of its limits. The message says which."""


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise TooLarge(f"a graph has over {MAX_NODES:,} nodes")


def has_too_many_steps(file: BinaryIO, size: int) -> bool:
    """Count the steps without decoding them, which would take a hundred times as long."""
    if size < MAX_STEPS * _SHORTEST_STEP_BYTES:
        return False
    steps = 0
    while chunk := file.read(1 << 22):
        steps += sum(map(chunk.count, _STEP_STARTS))
    file.seek(0)
    return steps > MAX_STEPS


def check_nesting(pool: records.Pool) -> None:
    """Raise TooLarge for deeply nested arguments or values, which every view walks by recursion."""
    texts = (text for call in pool.calls for text in (call.args, call.kwargs))
    bracketed = [json.loads(text) for text in texts if sum(map(text.count, "[{")) > MAX_NESTING]
    _check_depth(bracketed, _json_items)
    _check_depth(list(filter(None, pool.values)), lambda value: value.items or ())


class KeyBudget:
    """Adds up the lengths of the steps' keys, and raises TooLarge past their limit."""

    def __init__(self) -> None:
        self._lengths = [0]
        self._spent = 0

    def open(self, name: str) -> None:
        self._lengths.append(self._lengths[-1] + len(name))
        self._spent += self._lengths[-1]
        if self._spent > MAX_KEY_CHARACTERS:
            raise TooLarge(f"its steps' keys have over {MAX_KEY_CHARACTERS:,} characters")

    def close(self) -> None:
        self._lengths.pop()


def _check_depth(level: list[Any], inner: Callable[[Any], Iterable[Any]]) -> None:
    for _ in range(MAX_NESTING + 1):
        level = [item for outer in level for item in inner(outer)]
        if not level:
            return
    raise TooLarge(f"a node's arguments or value nest over {MAX_NESTING} deep")


def _json_items(thing: object) -> Iterable[Any]:
    return thing.values() if isinstance(thing, dict) else thing if isinstance(thing, list) else ()
