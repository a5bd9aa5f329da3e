"""Reads a trace, whole or as it grows. Reading runs no code."""

from __future__ import annotations

import codecs
import os
from copy import copy
from itertools import zip_longest
from pathlib import Path

import msgspec
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.trace import limits, records
from passviz.trace.checksums import checksum_holds, has_checksum
from passviz.trace.coverage import Coverage
from passviz.trace.finding import Finding
from passviz.trace.graph import FRONT, Delta, Graph
from passviz.trace.history import History
from passviz.trace.outline import Outline
from passviz.trace.private_store import restored
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Source, Step
from passviz.trace.trace import Trace
from passviz.trace.unpooling import Unpooler
from passviz.trace.upgrade import upgraded, upgraded_step

_StepRecord = records.Open | records.Close | records.Leaf | records.Relabel

_CHUNK_BYTES = 1 << 22
_DAMAGE = (msgspec.MsgspecError, ValueError, LookupError, TypeError, StopIteration, RecursionError)


class DamagedLine(InputError):
    """A line of a trace is damaged, so neither it nor the lines after it can be trusted."""

    def __init__(self, name: str, line: int, cause: str) -> None:
        self.line, self.fact = line, f"{name} is damaged at line {line}: {cause}."
        super().__init__(f"{self.fact} Record it again.")


def load(path: str | os.PathLike[str]) -> Trace:
    """Open a trace. One that is cut short or damaged opens up to that place, and says so."""
    try:
        reader = _read(path)
    except DamagedLine as damage:
        if damage.line == 1:
            raise
        # The first reader may have taken in half of the line.
        reader = _read(path, damage)
    trace = reader.trace()
    if trace is None:
        raise InputError(f"{path} is cut short inside its first line. Record it again.")
    return restored(trace)


def _read(path: str | os.PathLike[str], damage: DamagedLine | None = None) -> TraceReader:
    reader = TraceReader(str(path), damage)
    try:
        size = Path(path).stat().st_size
        if size > limits.MAX_FILE_BYTES:
            raise InputError(f"{path} is over {limits.MAX_FILE_BYTES >> 20} MiB, a trace's limit.")
        with open(path, "rb") as file:
            if not starts_like_a_trace(file.peek()):
                raise InputError(f"{path} is not a passviz trace. `passviz record` makes one.")
            if limits.has_too_many_steps(file, size):
                raise InputError(f"{path} has over {limits.MAX_STEPS:,} steps, a trace's limit.")
            while chunk := file.read(_CHUNK_BYTES):
                reader.feed(chunk)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    reader.finish()
    return reader


def starts_like_a_trace(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).startswith(records.MAGIC)


class TraceReader:
    """Reads a trace from bytes as they arrive. `trace()` returns what has been read."""

    def __init__(self, name: str, stop_at: DamagedLine | None = None) -> None:
        self.record_count = 0  # with the header; blank lines are not counted
        self._name = name
        self._stop_at = stop_at
        self._has_checksums = False  # format 1 has none, nor has a trace that was written by hand
        self._decoder = msgspec.json.Decoder(records.AnyRecord)
        self._unended = bytearray()
        self._line_number = 0
        self._recipe: Recipe | None = None
        self._rows = Unpooler()
        self._outline = Outline(self._changes_in)
        self._keys = limits.KeyBudget()
        self._histories: dict[int, History] = {}
        self._delta_graphs: list[int] = []
        self._sources: dict[str, Source] = {}
        self._findings: list[Finding] = []
        self._version = records.FORMAT_VERSION
        self._notes: list[str | Coverage] = []
        self._results: list[records.Result] = []
        self._outcome: Outcome | None = None
        self._preview: records.Preview | None = None  # decoded only if no later step replaces it
        self._previewed: TraceReader | None = None

    def feed(self, data: bytes) -> None:
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            lines = (bytes(self._unended) + whole).split(b"\n")
            self._unended.clear()
            for line in lines:
                self._read_line(line)
        self._unended += rest
        if len(self._unended) > limits.MAX_LINE_BYTES:
            raise InputError(
                f"{self._name}: line {self._line_number + 1} is over "
                f"{limits.MAX_LINE_BYTES >> 20} MiB, the limit for a line of a trace."
            )

    def finish(self) -> None:
        """Read a last line that is complete but lacks its newline, and note any damage."""
        if damage := self._stop_at:
            reason = f"{damage.fact} Only what comes before that line is shown."
            self._notes.append(Coverage("recording", "skipped", reason))
            return
        try:
            msgspec.json.decode(self._unended, type=msgspec.Raw)
        except _DAMAGE:
            if not (self._outcome and self._unended.strip()):
                return  # the writer was killed in the middle of a line
        self.feed(b"\n")

    def trace(self) -> Trace | None:
        """Return the trace so far, or None until the header has arrived."""
        if self._recipe is None:
            return None
        if self._preview and not self._previewed:
            self._previewed = self._with_preview(self._preview)
        ahead = self._previewed or self
        return Trace(
            self._recipe,
            ahead._outline.steps(len(ahead._delta_graphs)),
            dict(ahead._histories),
            list(ahead._delta_graphs),
            dict(self._sources),
            tuple(self._findings),
            tuple(each for each in self._notes if isinstance(each, str)),
            self._outcome,
            tuple(each for each in self._notes if isinstance(each, Coverage)),
            tuple(self._results),
        )

    def _with_preview(self, preview: records.Preview) -> TraceReader:
        """Return a reader that has also read the preview, or this one if the preview is damaged."""
        ahead = copy(self)
        ahead._rows, ahead._keys = Unpooler(), limits.KeyBudget()
        ahead._outline = self._outline.branched(ahead._changes_in)
        ahead._histories, ahead._delta_graphs = dict(self._histories), list(self._delta_graphs)
        try:
            steps = msgspec.json.decode(preview.records, type=list[_StepRecord])
            for graph in {delta.graph for each in steps for delta in getattr(each, "deltas", ())}:
                ahead._histories[graph] = _copy_of(self._histories[graph])
            for record in steps:
                ahead._take(record)
        except _DAMAGE:
            return self
        return ahead

    def _read_line(self, line: bytes) -> None:
        self._line_number += 1
        line = line.strip()
        if not line or (self._stop_at and self._line_number >= self._stop_at.line):
            return
        self.record_count += 1
        try:
            if self._recipe is None:
                self._read_header(line.removeprefix(codecs.BOM_UTF8))
            else:
                self._verify(line)
                record = self._decoder.decode(line)
                self._take(upgraded(record, self._findings) if self._version < 2 else record)
        except limits.TooLarge as error:
            raise InputError(
                f"{self._name} is too large to open: {error}, which is the limit."
            ) from error
        except _DAMAGE as error:
            unknown = isinstance(error, LookupError | StopIteration)
            cause = "it refers to something that no line before it holds" if unknown else str(error)
            raise DamagedLine(self._name, self._line_number, cause) from error

    def _read_header(self, line: bytes) -> None:
        version = self._version = msgspec.json.decode(line, type=records.Version).passviz
        if version > records.FORMAT_VERSION:
            raise InputError(
                f"{self._name} has trace format {version}, and this passviz reads up to "
                f"{records.FORMAT_VERSION}. Upgrade passviz to open it."
            )
        self._has_checksums = has_checksum(line)
        self._verify(line)
        self._recipe = msgspec.json.decode(line, type=records.Header).recipe

    def _verify(self, line: bytes) -> None:
        if self._has_checksums and not checksum_holds(line, self.record_count):
            raise ValueError("its checksum does not fit, so it was changed, or a line is missing")
        if not self._has_checksums and has_checksum(line):
            raise ValueError("it has a checksum, and the first line has lost its own")

    def _take(self, record: records.AnyRecord) -> None:
        if self._preview:
            self._previewed = None
            if isinstance(record, _StepRecord):
                self._preview = None
        match record:
            case records.Close():
                step = self._step(record)
                if isinstance(record, records.Leaf):
                    self._open(step)
                self._apply(record)
                self._outline.close(step, len(self._delta_graphs))
                self._keys.close()
            case records.Open():
                self._open(self._step(record))
            case records.Relabel():
                self._rows.extend(record.pool)
                self._apply(record)
            case records.Preview():
                self._preview = records.Preview(record.records.copy())
            case records.NewGraph():
                self._add_graph(record)
            case records.Rename():
                self._histories[record.graph].rename(record.name)
            case records.NewSource():
                self._add_source(record.source)
            case records.NewFinding():
                step_id = record.finding.step
                if step_id is not None and not 0 < step_id <= len(self._outline):
                    raise ValueError("a finding names a step that does not exist")
                if record.finding.graph not in (None, *self._histories):
                    raise ValueError("a finding names a graph that does not exist")
                self._findings.append(record.finding)
            case records.Note():
                self._notes.append(record.text)
            case records.NewCoverage():
                self._notes.append(record.coverage)
            case records.Result():
                self._results.append(replace(record, data=record.data.copy()))
            case records.End():
                self._outcome = record.outcome

    def _open(self, step: Step) -> None:
        self._keys.open(step.name)
        self._outline.open(step, len(self._delta_graphs))

    def _step(self, record: records.Open | records.Close) -> Step:
        self._rows.extend(record.pool)
        step = self._rows.step(record.row) if record.row else record.step
        if step is None:
            raise ValueError("it has neither a step nor a row")
        if step.graph is not None and step.graph not in self._histories:
            raise ValueError(f"a step names graph {step.graph}, which does not exist")
        return upgraded_step(step, self._sources) if self._version < 2 else step

    def _add_source(self, source: Source) -> None:
        known = self._sources.get(source.label)
        if known:
            pairs = zip_longest(known.text.split("\n"), source.text.split("\n"), fillvalue="")
            source = replace(source, text="\n".join(old or new for old, new in pairs))
        self._sources[source.label] = source

    def _add_graph(self, record: records.NewGraph) -> None:
        info = record.info
        if info.id in self._histories or (info.parent and info.parent not in self._histories):
            raise ValueError(f"graph {info.id} is declared twice, or before its parent")
        limits.check_node_count(len(record.nodes))
        self._rows.extend(record.pool)
        nodes = {node.id: node for node in self._rows.nodes(record.nodes)}
        if FRONT in nodes or len(nodes) != len(record.nodes):
            raise ValueError(f"a node has the id {FRONT}, or shares its id")
        self._histories[info.id] = History(Graph(info, nodes), born=len(self._outline))

    def _apply(self, record: records.Close | records.Relabel) -> None:
        for d in record.deltas:
            delta = Delta(d.graph, self._rows.nodes(d.put), d.removed, d.placed, d.moved)
            self._histories[d.graph].append(len(self._delta_graphs), delta)
            self._delta_graphs.append(d.graph)

    def _changes_in(self, span: tuple[int, int]) -> bool:
        return any(
            edit.is_real
            for graph in set(self._delta_graphs[span[0] : span[1]])
            for edit in self._histories[graph].net(span).values()
        )


def _copy_of(history: History) -> History:
    other = History(history.first, history.born)
    for position, delta in zip(history.positions, history.deltas, strict=True):
        other.append(position, delta)
    return other
