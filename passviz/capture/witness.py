"""Tells quickly that nested mutable data is as it was, so that it need not be described again."""

from __future__ import annotations

from collections.abc import Collection
from operator import is_
from typing import Any


class Witness:
    """Compares by identity alone: `==` on a tensor or a symbolic size would run torch."""

    __slots__ = ("_parts", "certain")

    def __init__(self) -> None:
        self._parts: list[tuple[Collection[Any], tuple[Any, ...]]] = []
        self.certain = True  # false once it has met something that can change unseen

    def watch(self, items: Collection[Any]) -> None:
        """`items` is live: a list, a set or a view of a dict."""
        self._parts.append((items, tuple(items)))

    def include(self, other: Witness) -> None:
        self._parts += other._parts
        self.certain &= other.certain

    def holds(self) -> bool:
        for items, were in self._parts:
            if len(items) != len(were) or not all(map(is_, items, were)):
                return False
        return self.certain
