"""Replaces each large match and each folded module with a single node.

Only consecutive nodes of a module are folded together, so folding cannot create a cycle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, count, filterfalse, groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from passviz.analysis.diff import Counts
from passviz.analysis.match_folds import MatchFold
from passviz.render.diagram.flow import DataFlow
from passviz.render.diagram.options import DiagramOptions
from passviz.render.diagram.roles import FOLD
from passviz.render.groups import delegate_tag, enclosing, shared_module
from passviz.render.step_graph import StepGraph
from passviz.trace import Call, Node, Value

_ENDS = frozenset(("placeholder", "output"))
# A node outside every module joins a fold if the nodes on both sides of it are in that fold.
_NO_MODULE = "\0loose"


class Fold(NamedTuple):
    """Nodes that are drawn as one: consecutive nodes of a module, or a large match."""

    module: str
    members: Sequence[int]  # the fold uses the id of the last member
    counts: Counts
    match: MatchFold | None = None


def fold_all(
    flow: DataFlow, view: StepGraph, options: DiagramOptions
) -> tuple[DataFlow, dict[int, Fold]]:
    """Apply every fold, and return the remaining data flow and the folds by id."""
    matches = {
        match.members[-1]: Fold("", match.members, Counts(), match)
        for match in view.foldable_matches(options.revealed)
        if match.members[-1] not in options.open_matches
    }
    flow = _collapsed(flow, matches, frozenset()) if matches else flow
    flow, modules = _fold_modules(flow, view, options)
    for last, fold in modules.items() if matches else ():
        inner = (matches.pop(i).members if i in matches else (i,) for i in fold.members)
        modules[last] = fold._replace(members=list(chain.from_iterable(inner)))
    return flow, matches | modules


def _fold_modules(
    flow: DataFlow, view: StepGraph, options: DiagramOptions
) -> tuple[DataFlow, dict[int, Fold]]:
    if options.mode != "modules" and not options.folded:
        return flow, {}
    folds = {}
    for module, members in _module_runs(flow, view, options):
        if module and len(members) > 1:
            tally = Counter(map(view.marks.get, members))
            counts = Counts(tally["added"], tally["removed"], tally["changed"])
            folds[members[-1]] = Fold(module, members, counts)
    return (_collapsed(flow, folds, view.ghosts) if folds else flow), folds


def _module_runs(
    flow: DataFlow, view: StepGraph, options: DiagramOptions
) -> Iterator[tuple[str, list[int]]]:
    nodes = list(map(flow.nodes.__getitem__, flow.order))
    modules = list(map(attrgetter("origin.module"), nodes))
    wanted = {*view.marks, *options.revealed, view.failed} & flow.nodes.keys()
    touched = {flow.nodes[i].origin.module for i in wanted if i and not flow.nodes[i].is_weight}
    keys = list(map(_fold_keys(set(modules), touched, options).__getitem__, modules))
    for index in compress(count(), map(_ENDS.__contains__, map(attrgetter("call.op"), nodes))):
        keys[index] = ""
    current = ""
    members: list[int] = []
    between: list[int] = []
    for key, pairs in groupby(zip(keys, flow.order, strict=True), itemgetter(0)):
        ids = list(map(itemgetter(1), pairs))
        if key == _NO_MODULE:
            between = ids
            continue
        if key == current and (key in options.force_folded or wanted.isdisjoint(between)):
            members += between + ids
        else:
            yield current, _without_trailing_ghosts(members, view.ghosts)
            current, members = key, ids
        between = []
    yield current, _without_trailing_ghosts(members, view.ghosts)


def _without_trailing_ghosts(members: list[int], ghosts: frozenset[int]) -> list[int]:
    while members and members[-1] in ghosts:
        members.pop()
    return members


def _fold_keys(
    modules: set[str], touched: Iterable[str], options: DiagramOptions
) -> dict[str, str]:
    """Map each module to the outermost folded module that contains it, or to "" if none does."""
    changing = {outer for module in touched for outer in enclosing(module)}
    stay_open = _containers(frozenset(modules - {""})) | options.opened

    def is_folded(module: str) -> bool:
        by_mode = options.mode == "modules" and module not in stay_open
        asked = by_mode or module in options.folded
        return module in options.force_folded or (asked and module not in changing)

    keys = {module: next(filter(is_folded, enclosing(module)), "") for module in modules}
    return keys | {"": _NO_MODULE}


@lru_cache(maxsize=4)
def _containers(modules: frozenset[str]) -> set[str]:
    """Return the modules that stay open when folding by module.

    These are lists of layers and any wrapper around the whole model. Folding them would hide all of
    the structure in one box.
    """
    containers = set()
    for module in modules:
        parts = module.split(".")
        numbered = next((i for i, part in enumerate(parts) if part.isdecimal()), 0)
        containers.add(".".join(parts[:numbered]))
    return {
        outer for module in (*containers, shared_module(modules)) for outer in enclosing(module)
    }


def _collapsed(flow: DataFlow, folds: dict[int, Fold], ghosts: frozenset[int]) -> DataFlow:
    stand_in = {member: last for last, fold in folds.items() for member in fold.members}
    hidden = stand_in.keys() - folds.keys()
    order = list(filterfalse(hidden.__contains__, flow.order))
    nodes = dict(zip(order, map(flow.nodes.__getitem__, order), strict=True))
    for user in {user for member in hidden for user in flow.users(member)} - stand_in.keys():
        inputs = tuple(stand_in.get(source, source) for source in nodes[user].inputs)
        nodes[user] = replace(nodes[user], inputs=inputs)
    nodes.update((last, _summary(fold, flow, stand_in, ghosts)) for last, fold in folds.items())
    return DataFlow(nodes, order, previous=flow)


def _summary(fold: Fold, flow: DataFlow, stand_in: dict[int, int], ghosts: frozenset[int]) -> Node:
    members = [flow.nodes[member] for member in fold.members if member not in ghosts]
    last = members[-1]
    inputs = dict.fromkeys([stand_in.get(s, s) for node in members for s in node.inputs])
    inputs.pop(last.id, None)
    if fold.match:
        values = [flow.nodes[output].val for output in fold.match.outputs] or [last.val]
        items = tuple(value or Value(text="?") for value in values)
        value = values[0] if len(values) == 1 else Value(items=items)
        return Node(last.id, fold.match.title, Call(FOLD), tuple(inputs), value, origin=last.origin)
    tag = delegate_tag(last)
    shares_tag = tag and all(delegate_tag(node) == tag for node in members)
    meta = (("delegation_tag", tag),) if shares_tag else ()
    return Node(last.id, fold.module, Call(FOLD, fold.module), tuple(inputs), last.val, meta)
