"""The conditions in a pass's or a partitioner's source, as they were evaluated for a node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from passviz.trace.node import Data

_VALUES_IN_A_SENTENCE = 2
_SHORT_VALUE_CHARS = 60

RefusalKind = Literal[
    "declined",  # a condition rejected it, or the partitioner logged a rejection
    "untagged",  # it was tagged, and then the tag was removed
    "no-config",
    "no-pattern",
    "in-branch",  # it is inside a branch or a loop body that the partitioner did not enter
    "not-looked-at",
    "dropped",  # the partitioner's checks accepted it, but it is in no partition
    "unreadable",  # the partitioner's source is missing or differs from the loaded code
    "unknown",
]


class Condition(Data, frozen=True):
    """One evaluation of a condition, with its source, outcome and values."""

    at: str  # "fuse.py:57"
    path: str
    function: str
    code: tuple[str, ...]  # its source lines, starting at line `first_line`
    first_line: int
    facts: tuple[str, ...]  # "`len(conv.users) > 1` is true", for each operand that decided it
    values: tuple[tuple[str, str], ...] = ()  # (expression, value) for what those operands computed
    effect: str = ""  # "so: continue"


class Refusal(Data, frozen=True):
    """Why a partitioner did not take a node."""

    kind: RefusalKind
    conditions: tuple[Condition, ...] = ()  # each is caused by the next; the last is the root cause
    words: str = ""  # the message that the partitioner logged
    involved: tuple[int, ...] = ()  # the other nodes that those conditions read

    @property
    def at(self) -> str | None:
        return self.conditions[-1].at if self.conditions else None


def sentence(chain: Sequence[Condition]) -> str:
    """Summarize a chain of conditions in one clause: the outer test, its root cause and values."""
    last = chain[-1]
    short = [(name, text) for name, text in last.values if len(text) <= _SHORT_VALUE_CHARS]
    shown: dict[str, str] = {}
    for name, text in short[:_VALUES_IN_A_SENTENCE]:
        # Show each node only once. Repeat a number, since its expression says where it came from.
        shown.setdefault(name if text[:1].isdigit() else text, f"{name} = {text}")
    values = f" ({'; '.join(shown.values())})" if shown else ""
    outer = f"{chain[0].facts[-1]}, because " if len(chain) > 1 else ""
    return f"{outer}{' and '.join(last.facts)}{values}"
