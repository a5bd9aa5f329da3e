"""Writes a trace line by line, so that a crash loses at most the step in progress."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import msgspec

from passviz.trace import records
from passviz.trace.finding import Finding
from passviz.trace.graph import Delta, GraphInfo
from passviz.trace.node import Node
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Source, Step


def header_line(recipe: Recipe) -> bytes:
    return msgspec.json.encode(records.Header(records.FORMAT_VERSION, recipe)) + b"\n"


class TraceWriter:
    def __init__(self, file: BinaryIO, recipe: Recipe) -> None:
        self.file = file
        self._encoder = msgspec.json.Encoder()
        self._steps = 0
        self._indexes: dict[str, dict[Any, int]] = {n: {} for n in records.Pool.__struct_fields__}
        self._unwritten: dict[str, list[Any]] = {}
        file.write(header_line(recipe))
        self.flush()

    def graph(self, info: GraphInfo, nodes: Iterable[Node]) -> None:
        self._write(records.NewGraph(info, self._rows(nodes), self._take_pool()))

    def open(self, step: Step) -> int:
        """Start a step that others nest in, and return its id."""
        self._write(records.Open(step))
        self._steps += 1
        return self._steps

    def close(self, step: Step, deltas: Sequence[Delta] = ()) -> None:
        self._write(records.Close(step, self._stored(deltas), self._take_pool()))

    def leaf(self, step: Step, deltas: Sequence[Delta] = ()) -> int:
        self._write(records.Leaf(step, self._stored(deltas), self._take_pool()))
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

    def _rows(self, nodes: Iterable[Node]) -> tuple[records.Row, ...]:
        index = self._index
        return tuple(
            records.Row(
                node.id,
                node.name,
                index("calls", node.call),
                node.inputs,
                index("values", node.val),
                index("metas", node.meta),
                index("origins", node.origin),
                index("bindings", node.binding),
                node.parents,
            )
            for node in nodes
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
