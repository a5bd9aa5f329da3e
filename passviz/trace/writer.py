"""Writes a trace line by line, so that a crash loses at most the step in progress."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from passviz.trace import records
from passviz.trace.checksums import with_checksum, without_checksum
from passviz.trace.coverage import Coverage
from passviz.trace.finding import Finding
from passviz.trace.graph import Delta, GraphInfo
from passviz.trace.node import Node
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Source, Step
from passviz.trace.tool_result import ToolResult


def line_of(record: records.AnyRecord | records.Header, number: int) -> bytes:
    """Return a record as the line with this number, counted from 1."""
    return with_checksum(msgspec.json.encode(record), number)


def encodable(text: str) -> str:
    """Replace what JSON cannot hold, such as the bytes of a file name that is not UTF-8."""
    return text.encode(errors="replace").decode()


def header_line(recipe: Recipe) -> bytes:
    return line_of(records.Header(records.FORMAT_VERSION, recipe), 1)


class TraceWriter:
    """Writes the records of a trace, pooling the parts that nodes and steps share."""

    def __init__(self, file: BinaryIO, recipe: Recipe) -> None:
        self.file = file
        self._steps = 0
        self._lines = 1
        self._indexes: dict[str, dict[Any, int]] = {n: {} for n in records.Pool.__struct_fields__}
        self._unwritten: dict[str, list[Any]] = {}
        self._last_rows: dict[int, tuple[Any, ...]] = {}
        self._names: dict[int, str] = {}
        file.write(header_line(recipe))
        self.flush()

    @property
    def step_count(self) -> int:
        return self._steps

    def graph(self, info: GraphInfo, nodes: Iterable[Node]) -> None:
        self._write(records.NewGraph(info, self._rows(nodes), self._take_pool()))

    def rename(self, graph: int, name: str) -> None:
        self._write(records.Rename(graph, name))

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

    @contextmanager
    def preview(self) -> Iterator[TraceWriter]:
        """Yield a writer for provisional steps, which this writer's next step replaces."""
        scratch = BytesIO()
        yield TraceWriter(scratch, Recipe())
        _, *lines = map(without_checksum, scratch.getvalue().splitlines())
        self._write(records.Preview(msgspec.Raw(b"[%b]" % b",".join(lines))))
        self.flush()

    def source(self, source: Source) -> None:
        self._write(records.NewSource(source))

    def finding(self, finding: Finding) -> None:
        self._write(records.NewFinding(finding))

    def coverage(self, coverage: Coverage) -> None:
        self._write(records.NewCoverage(coverage))

    def result(self, result: ToolResult) -> None:
        self._write(records.Result(result.tool, msgspec.Raw(msgspec.json.encode(result))))

    def note(self, text: str) -> None:
        self._write(records.Note(encodable(text)))

    def end(self, outcome: Outcome) -> None:
        self._write(records.End(replace(outcome, message=encodable(outcome.message))))
        self.flush()

    def flush(self) -> None:
        self.file.flush()

    def _write(self, record: records.AnyRecord) -> None:
        self.file.write(line_of(record, self._lines + 1))
        self._lines += 1

    def _stored(self, deltas: Sequence[Delta]) -> tuple[records.StoredDelta, ...]:
        return tuple(
            records.StoredDelta(d.graph, self._rows(d.put), d.removed, d.placed, d.moved)
            for d in deltas
        )

    def _step_row(self, step: Step) -> Any:
        shared = replace(step, graph=None, seconds=None, tick=0, current_node=None)
        if step.current_node and self._names.get(step.current_node) == step.name:
            shared = replace(shared, name="")
        match, match_row = step.match, None
        if match and match.applied and match.graph == step.graph:
            shared = replace(shared, match=None)
            parts = match.nodes, match.inputs, match.outputs, match.pattern
            match_row = _shortened(parts, (None, (), (), ""))
        seconds = step.seconds and round(step.seconds, 5)
        row = (
            self._index("steps", shared),
            step.graph,
            seconds,
            step.tick,
            step.current_node,
            match_row,
        )
        return _shortened(row, (None, None, None, 0, None, None))

    def _rows(self, nodes: Iterable[Node]) -> tuple[Any, ...]:
        return tuple(map(self._row, nodes))

    def _row(self, node: Node) -> tuple[Any, ...]:
        index = self._index
        row = (
            node.id,
            index("metas", node.meta),
            node.inputs,
            index("calls", node.call),
            index("values", node.val),
            node.name,
            index("bindings", node.binding),
            index("origins", node.origin),
            node.parents,
        )
        last = self._last_rows.get(node.id)
        self._last_rows[node.id], self._names[node.id] = row, node.name
        return _shortened(row, last) if last else row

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


def _shortened(row: tuple[Any, ...], implied: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a row without the trailing fields that the reader can infer."""
    end = len(row)
    while end > 1 and row[end - 1] == implied[end - 1]:
        end -= 1
    return row[:end]
