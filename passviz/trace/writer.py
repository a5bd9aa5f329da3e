"""Writes a trace line by line, so that a crash loses at most the step in progress."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from passviz.trace import records
from passviz.trace.finding import Finding
from passviz.trace.graph import Delta, GraphInfo
from passviz.trace.node import Node
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Match, Source, Step


def header_line(recipe: Recipe) -> bytes:
    return msgspec.json.encode(records.Header(records.FORMAT_VERSION, recipe)) + b"\n"


class TraceWriter:
    def __init__(self, file: BinaryIO, recipe: Recipe) -> None:
        self.file = file
        self._encoder = msgspec.json.Encoder()
        self._steps = 0
        self._indexes: dict[str, dict[Any, int]] = {n: {} for n in records.Pool.__struct_fields__}
        self._unwritten: dict[str, list[Any]] = {}
        self._labels: dict[int, tuple[str, tuple[int, ...]]] = {}
        file.write(header_line(recipe))
        self.flush()

    def graph(self, info: GraphInfo, nodes: Iterable[Node]) -> None:
        self._write(records.NewGraph(info, self._rows(nodes), self._take_pool()))

    def open(self, step: Step) -> int:
        """Start a step that others nest in, and return its id."""
        self._write(records.Open(self._step_row(step), self._take_pool()))
        self._steps += 1
        return self._steps

    def close(self, step: Step, deltas: Sequence[Delta] = ()) -> None:
        self._write(records.Close(self._step_row(step), self._stored(deltas), self._take_pool()))

    def leaf(self, step: Step, deltas: Sequence[Delta] = ()) -> int:
        self._write(records.Leaf(self._step_row(step), self._stored(deltas), self._take_pool()))
        self._steps += 1
        return self._steps

    def relabel(self, deltas: Sequence[Delta]) -> None:
        self._write(records.Relabel(self._stored(deltas), self._take_pool()))

    def source(self, source: Source) -> None:
        self._write(records.NewSource(source))

    def finding(self, finding: Finding) -> None:
        self._write(records.NewFinding(finding))

    def note(self, text: str) -> None:
        self._write(records.Note(text))

    def end(self, outcome: Outcome) -> None:
        self._write(records.End(outcome))
        self.flush()

    def flush(self) -> None:
        self.file.flush()

    def _write(self, record: records.AnyRecord) -> None:
        self.file.write(self._encoder.encode(record) + b"\n")

    def _stored(self, deltas: Sequence[Delta]) -> tuple[records.StoredDelta, ...]:
        return tuple(
            records.StoredDelta(d.graph, self._rows(d.put), d.removed, d.placed, d.moved)
            for d in deltas
        )

    def _step_row(self, step: Step) -> records.StepRow:
        hand, graph = step.hand, step.graph
        named_after_hand = hand in self._labels and self._labels[hand or 0][0] == step.name
        shared = replace(step, graph=None, seconds=None, tick=0, hand=None, match=None)
        like = self._index("steps", replace(shared, name="") if named_after_hand else shared)
        seconds = step.seconds and round(step.seconds, 5)
        just_hand = step.match == Match((hand or 0,), graph=graph or 0)
        return records.StepRow(
            like, graph, seconds, step.tick, hand, just_hand or step.match or False
        )

    def _rows(self, nodes: Iterable[Node]) -> tuple[records.Row, ...]:
        return tuple(map(self._row, nodes))

    def _row(self, node: Node) -> records.Row:
        index = self._index
        label = node.name, node.parents
        name, parents = ("", ()) if self._labels.get(node.id) == label else label
        self._labels[node.id] = label
        return records.Row(
            node.id,
            name,
            index("calls", node.call),
            node.inputs,
            index("values", node.val),
            index("metas", node.meta),
            index("origins", node.origin),
            index("bindings", node.binding),
            parents,
        )

    def _index(self, pool: str, part: Any) -> int:
        known = self._indexes[pool]
        index = known.get(part)
        if index is None:
            index = known[part] = len(known)
            self._unwritten.setdefault(pool, []).append(part)
        return index

    def _take_pool(self) -> records.Pool | None:
        unwritten, self._unwritten = self._unwritten, {}
        return records.Pool(**unwritten) if unwritten else None
