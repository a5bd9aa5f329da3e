"""Groups of nodes that a picture draws as one box: a large match, and its rewired users."""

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

_MANY_USERS = 3  # fewer fit in a row


class FoldedGroup(NamedTuple):
    """Nodes that share one box. The box goes by the id of the last of them."""

    kind: FoldKind | Literal["rewired"]
    members: tuple[int, ...]  # in program order
    ops: tuple[tuple[str, int], ...]  # short names and their counts, commonest first
    outputs: tuple[Node, ...]  # the members whose values the box shows
    destination: str = ""  # the partition that took them

    @property
    def id(self) -> int:
        return self.members[-1]

    def stand_in(self, nodes: Mapping[int, Node], inputs: tuple[int, ...]) -> Node:
        """A node to lay out in the group's place."""
        calls = (nodes[member] for member in self.members if nodes[member].is_call)
        module = shared_module(node.origin.module for node in calls)
        return replace(nodes[self.id], inputs=inputs, origin=Origin(module))


def folded_groups(
    folds: Sequence[MatchFold], nodes: Mapping[int, Node], change: Diff, with_users: bool
) -> Iterator[FoldedGroup]:
    """`with_users` also groups the users that only moved from a fold to what replaced it."""
    rewired = {each.after.id for each in change.changed if is_only_rewired(each)}
    for fold in folds:
        outputs = tuple(nodes[i] for i in fold.outputs)
        destination = fold.partition.name if fold.partition else ""
        yield FoldedGroup(fold.kind, fold.members, fold.ops, outputs, destination)
        # The users of a delegate are what stayed on the CPU, which its picture is there to show.
        if not with_users or fold.partition:
            continue
        users = [nodes[i] for i in fold.users if i in rewired and nodes[i].is_call]
        if len(users) >= _MANY_USERS:
            ids = tuple(user.id for user in users)
            rewired.difference_update(ids)
            ops = tuple(Counter(map(short_op, users)).most_common())
            yield FoldedGroup("rewired", ids, ops, tuple(users))


def is_only_rewired(change: Changed) -> bool:
    """Whether the node does the same as before, to other inputs."""
    return change.before.call == change.after.call and ARGUMENT_FIELDS.issuperset(change.fields)
