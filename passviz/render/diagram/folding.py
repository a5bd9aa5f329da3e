"""Folds modules. Each unbroken stretch of one becomes a single node, so no cycle can arise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count, groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from passviz.analysis.diff import Counts
from passviz.render.diagram.flow import Flow
from passviz.render.diagram.marks import Marks
from passviz.render.diagram.options import Options
from passviz.render.diagram.roles import FOLD
from passviz.render.groups import delegate_tag, enclosing, shared_module
from passviz.trace import Call, Node

_ENDS = frozenset(("placeholder", "output"))
_LOOSE = "\0loose"  # in no module, and content to be folded with the nodes on both sides


class Fold(NamedTuple):
    module: str
    members: Sequence[int]  # the fold takes the id of the last
    counts: Counts


def fold_modules(flow: Flow, marks: Marks, options: Options) -> tuple[Flow, dict[int, Fold]]:
    if options.mode != "modules" and not options.folded:
        return flow, {}
    folds = {}
    for module, members in _stretches(flow, marks, options):
        if module and len(members) > 1:
            tally = Counter(map(marks.of.get, members))
            counts = Counts(tally["added"], tally["removed"], tally["changed"])
            folds[members[-1]] = Fold(module, members, counts)
    return (_collapsed(flow, folds, marks.ghosts) if folds else flow), folds


def _stretches(flow: Flow, marks: Marks, options: Options) -> Iterator[tuple[str, list[int]]]:
    nodes = list(map(flow.nodes.__getitem__, flow.order))
    modules = list(map(attrgetter("origin.module"), nodes))
    wanted = {*marks.of, *options.revealed, marks.failed} & flow.nodes.keys()
    hot = {flow.nodes[i].origin.module for i in wanted if i and not flow.nodes[i].is_weight}
    keys = list(map(_fold_keys(set(modules), hot, options).__getitem__, modules))
    for index in compress(count(), map(_ENDS.__contains__, map(attrgetter("call.op"), nodes))):
        keys[index] = ""
    current = ""
    members: list[int] = []
    loose: list[int] = []
    for key, pairs in groupby(zip(keys, flow.order, strict=True), itemgetter(0)):
        ids = list(map(itemgetter(1), pairs))
        if key == _LOOSE:
            loose = ids
            continue
        if key == current and (key in options.shut or wanted.isdisjoint(loose)):
            members += loose + ids
        else:
            yield current, _ending_alive(members, marks.ghosts)
            current, members = key, ids
        loose = []
    yield current, _ending_alive(members, marks.ghosts)


def _ending_alive(members: list[int], ghosts: frozenset[int]) -> list[int]:
    while members and members[-1] in ghosts:
        members.pop()
    return members


def _fold_keys(modules: set[str], hot: Iterable[str], options: Options) -> dict[str, str]:
    """For each module, the outermost around it that is folded."""
    changing = {outer for module in hot for outer in enclosing(module)}
    stay_open = _containers(frozenset(modules - {""})) | options.opened

    def is_folded(module: str) -> bool:
        by_mode = options.mode == "modules" and module not in stay_open
        asked = by_mode or module in options.folded
        return module in options.shut or (asked and module not in changing)

    keys = {module: next(filter(is_folded, enclosing(module)), "") for module in modules}
    return keys | {"": _LOOSE}


@lru_cache(maxsize=4)
def _containers(modules: frozenset[str]) -> set[str]:
    """Modules that only hold the parts worth a box: lists of layers, and a wrapper around all."""
    containers = set()
    for module in modules:
        parts = module.split(".")
        numbered = next((i for i, part in enumerate(parts) if part.isdecimal()), 0)
        containers.add(".".join(parts[:numbered]))
    return {
        outer for module in (*containers, shared_module(modules)) for outer in enclosing(module)
    }


def _collapsed(flow: Flow, folds: dict[int, Fold], ghosts: frozenset[int]) -> Flow:
    stand_in = {member: last for last, fold in folds.items() for member in fold.members}
    nodes: dict[int, Node] = {}
    for node_id in flow.order:
        if node_id in folds:
            nodes[node_id] = _summary(folds[node_id], flow, stand_in, ghosts)
        elif node_id not in stand_in:
            node = nodes[node_id] = flow.nodes[node_id]
            if not stand_in.keys().isdisjoint(node.inputs):
                nodes[node_id] = replace(
                    node, inputs=tuple(stand_in.get(s, s) for s in node.inputs)
                )
    return Flow(nodes, list(nodes), like=flow)


def _summary(fold: Fold, flow: Flow, stand_in: dict[int, int], ghosts: frozenset[int]) -> Node:
    members = [flow.nodes[member] for member in fold.members if member not in ghosts]
    last = members[-1]
    inputs = dict.fromkeys([stand_in.get(s, s) for node in members for s in node.inputs])
    inputs.pop(last.id, None)
    tag = delegate_tag(last)
    shares_tag = tag and all(delegate_tag(node) == tag for node in members)
    meta = (("delegation_tag", tag),) if shares_tag else ()
    return Node(last.id, fold.module, Call(FOLD, fold.module), tuple(inputs), last.val, meta)
