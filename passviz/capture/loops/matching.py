"""Works out which match each rewrite applied, and which matches were not applied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from torch import fx

from passviz.capture.loops.events import NestedStep
from passviz.capture.snapshots.calls import target_name
from passviz.capture.snapshots.identity import Ancestry
from passviz.trace import Match
from passviz.trace.change import Edit

_PATTERN_OPS_SHOWN = 6


def subgraph_match(found: Any, pattern: fx.Graph, ancestry: Ancestry, graph: int) -> Match:
    """Describe one result of a `SubgraphMatcher`."""
    inner = [node for node in pattern.nodes if node.op not in ("placeholder", "output")]
    return Match(
        ancestry.ids_of(found.nodes_map.get(node) for node in inner),
        ancestry.ids_of(found.placeholder_nodes),
        ancestry.ids_of(found.returning_nodes),
        pattern_text(pattern),
        graph,
    )


def pattern_text(pattern: fx.Graph) -> str:
    """Summarize a pattern by its ops, as in `convolution → relu`."""
    calls = (node for node in pattern.nodes if node.op.startswith("call_"))
    names = (target_name(node.target)[0].split(".") for node in calls)
    ops = [parts[1] if len(parts) == 3 else parts[-1] for parts in names]
    if len(ops) > _PATTERN_OPS_SHOWN:
        ops[3:-2] = [f"{len(ops) - 5} more"]
    return " → ".join(ops)


def source_match(partition: Any, ancestry: Ancestry, graph: int) -> Match:
    """Describe one result of `get_source_partitions`."""
    return Match(
        ancestry.ids_of(partition.nodes),
        ancestry.ids_of(partition.input_nodes),
        ancestry.ids_of(partition.output_nodes),
        f"source {getattr(partition.source, '__name__', partition.source)}",
        graph,
    )


class Matches:
    """The matches that one run of a pass found, and which of them it applied."""

    def __init__(self, found: Sequence[tuple[Any, Match]]) -> None:
        self._by_item = {id(item): match for item, match in found}
        self._by_node: dict[int, list[Match]] = {}
        for match in self._by_item.values():
            for node_id in match.nodes:
                self._by_node.setdefault(node_id, []).append(match)
        # A pattern that has its own step already records whether it was applied.
        named = (match for item, match in found if isinstance(item, NestedStep))
        self._applied = {match for match in named if match.applied}

    def all(self) -> tuple[Match, ...]:
        # A fixpoint loop finds the same match again in every iteration.
        distinct = dict.fromkeys(self._by_item.values())
        return tuple(replace(match, applied=match in self._applied) for match in distinct)

    def of(
        self, item: Any, current_node: int | None, edits: Mapping[int, Edit], graph: int
    ) -> tuple[Match, str]:
        """Return a rewrite's match, and a name for the rewrite."""
        old = {node_id: edit.before for node_id, edit in edits.items() if edit.before}
        gone = [node_id for node_id in old if edits[node_id].after is None]
        core = list(dict.fromkeys([current_node, *gone] if current_node else gone or old))
        match = self._by_item.get(id(item)) or next(
            (m for node_id in core for m in reversed(self._by_node.get(node_id, ()))), None
        )
        if match:
            self._applied.add(match)
        else:
            nodes = tuple(dict.fromkeys([*core, *old]))
            reads = (i for node_id in core if node_id in old for i in old[node_id].inputs)
            read = {i for node_id, node in old.items() if node_id not in core for i in node.inputs}
            inputs = tuple(dict.fromkeys(i for i in reads if i not in nodes))
            match = Match(nodes, inputs, tuple(i for i in core if i in read), graph=graph)
        named = [old[node_id] for node_id in core if node_id in old]
        named += [edit.after for edit in edits.values() if edit.after]
        return match, named[0].name if named else "edit"
