"""Conditions in the source of a pass or a partitioner, as they came out for a node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from passviz.trace.node import Data

_VALUES_IN_A_SENTENCE = 2
_SHORT_VALUE_CHARS = 60

RefusalKind = Literal[
    "declined",  # a condition turned it down, or the partitioner logged that one had
    "untagged",  # it was taken, and then given back
    "no-config",
    "no-pattern",
    "in-branch",  # the partitioner did not look inside the branch or loop body that holds it
    "not-looked-at",
    "dropped",  # its checks accepted it, yet it is in no partition
    "unreadable",  # the partitioner's source is missing, or is not what was loaded
    "unknown",
]


class Condition(Data, frozen=True):
    """One test, as it came out."""

    at: str  # "fuse.py:57"
    path: str
    function: str
    code: tuple[str, ...]  # its lines, the first of which is `first_line`
    first_line: int
    facts: tuple[str, ...]  # "`len(conv.users) > 1` is true", for each operand that decided it
    values: tuple[tuple[str, str], ...] = ()  # what the code itself computed in those operands
    effect: str = ""  # "so: continue"


class Refusal(Data, frozen=True):
    """Why a partitioner left a node out."""

    kind: RefusalKind
    conditions: tuple[Condition, ...] = ()  # each is explained by the next; the last decided
    words: str = ""  # what the partitioner logged there
    involved: tuple[int, ...] = ()  # the other nodes that those conditions read

    @property
    def at(self) -> str | None:
        return self.conditions[-1].at if self.conditions else None


def sentence(chain: Sequence[Condition]) -> str:
    last = chain[-1]
    short = [(name, text) for name, text in last.values if len(text) <= _SHORT_VALUE_CHARS]
    shown: dict[str, str] = {}
    for name, text in short[:_VALUES_IN_A_SENTENCE]:
        # A node is named once. A number is worth showing again, with where it came from.
        shown.setdefault(name if text[:1].isdigit() else text, f"{name} = {text}")
    values = f" ({'; '.join(shown.values())})" if shown else ""
    outer = f"{chain[0].facts[-1]}, because " if len(chain) > 1 else ""
    return f"{outer}{' and '.join(last.facts)}{values}"
