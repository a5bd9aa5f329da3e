"""Finds the groups that a picture draws as one box: large matches and their rewired users."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from passviz.analysis.diff import Changed, Diff
from passviz.analysis.match_folds import FoldKind, MatchFold, short_op
from passviz.render.groups import shared_module
from passviz.trace import Node, Origin
from passviz.trace.change import ARGUMENT_FIELDS

_MANY_USERS = 3  # fewer users than this fit side by side, and are not grouped


class FoldedGroup(NamedTuple):
    """Nodes that share one box. The box uses the id of the last member."""

    kind: FoldKind | Literal["rewired"]
    members: tuple[int, ...]  # in program order
    ops: tuple[tuple[str, int], ...]  # short op names and counts, most common first
    outputs: tuple[Node, ...]  # the members whose values the box shows
    destination: str = ""  # the partition that they were delegated to

    @property
    def id(self) -> int:
        return self.members[-1]

    def stand_in(self, nodes: Mapping[int, Node], inputs: tuple[int, ...]) -> Node:
        """Return a node that represents the group during layout."""
        calls = (nodes[member] for member in self.members if nodes[member].is_call)
        module = shared_module(node.origin.module for node in calls)
        return replace(nodes[self.id], inputs=inputs, origin=Origin(module))


def folded_groups(
    folds: Sequence[MatchFold], nodes: Mapping[int, Node], change: Diff, with_users: bool
) -> Iterator[FoldedGroup]:
    """Yield a group for each large match.

    If `with_users` is set, also group the users whose only change is to read the match's
    replacement.
    """
    rewired = {each.after.id for each in change.changed if is_only_rewired(each)}
    for fold in folds:
        outputs = tuple(nodes[i] for i in fold.outputs)
        destination = fold.partition.name if fold.partition else ""
        yield FoldedGroup(fold.kind, fold.members, fold.ops, outputs, destination)
        # A delegate's users are the ops left on the CPU. They are what the reader wants to see.
        if not with_users or fold.partition:
            continue
        users = [nodes[i] for i in fold.users if i in rewired and nodes[i].is_call]
        if len(users) >= _MANY_USERS:
            ids = tuple(user.id for user in users)
            rewired.difference_update(ids)
            ops = tuple(Counter(map(short_op, users)).most_common())
            yield FoldedGroup("rewired", ids, ops, tuple(users))


def is_only_rewired(change: Changed) -> bool:
    """Return whether only the node's inputs changed."""
    return change.before.call == change.after.call and ARGUMENT_FIELDS.issuperset(change.fields)
