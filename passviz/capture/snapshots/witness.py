"""Tells quickly that nested mutable data is as it was, so that it need not be described again."""

from __future__ import annotations

from collections.abc import Collection
from itertools import starmap
from operator import eq, is_
from typing import Any

_FEW = 8


class Witness:
    """Compares by identity: `==` on a tensor or a symbolic size would run torch."""

    __slots__ = ("_numbers", "_parts", "certain")

    def __init__(self) -> None:
        self._parts: list[tuple[Collection[Any], tuple[Any, ...]]] = []
        self._numbers: list[tuple[Collection[Any], list[Any]]] = []
        self.certain = True  # false once it has met something that can change unseen

    def watch(self, items: Collection[Any], scalars: bool = False) -> None:
        """`items` is live: a list, a set or a view of a dict."""
        if scalars and len(items) > _FEW:
            self._numbers.append((items, list(items)))  # per-channel scales, compared in C
        else:
            self._parts.append((items, tuple(items)))

    def include(self, other: Witness) -> None:
        self._parts += other._parts
        self._numbers += other._numbers
        self.certain &= other.certain

    def holds(self) -> bool:
        for items, were in self._parts:
            if len(items) != len(were) or not all(map(is_, items, were)):
                return False
        return self.certain and all(starmap(eq, self._numbers))
