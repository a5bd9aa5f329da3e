"""Keeps the folder of the children's traces, and appends them to the main trace.

Each child numbers its graphs and nodes in a range of its own. Step ids, graph names and source
labels are made unique here.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from passviz.trace import Delta, Node, Outcome, Step, records
from passviz.trace.coverage import Coverage
from passviz.trace.tool_result import ToolResult
from passviz.trace.unpooling import Unpooler
from passviz.trace.writer import TraceWriter
from passviz.worker.children.launching import ISOLATED_PYTHON, OTHER_PYTHON, PASS_SKIPPED

_CUT_SHORT = (
    "A child process was killed or still running when the recording ended, so its lowering may be "
    "incomplete."
)
_FLAGGED = {
    OTHER_PYTHON: (
        "A child process used torch with another Python installation, so it was not recorded. Run "
        "passviz in that installation."
    ),
    ISOLATED_PYTHON: "A child process ran Python with -I, -E or -S, so it could not be recorded.",
}
_NO_FOLDER = "Child processes were not recorded, because their temporary folder could not be used."
_STEP_LISTS = ("missed",)  # the fields of a stored `ToolResult` that hold step ids


class ChildTraces:
    """The traces of all the descendants of one recorded program."""

    def __init__(self) -> None:
        self.any_found = False  # a child has lowered something, whether it was recorded or not
        self._folder: Path | None = None
        self._was_needed = False

    def folder(self) -> Path:
        """Return the folder, which is made when the first child starts."""
        self._was_needed = True
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="passviz-children-"))
        return self._folder

    def exist(self) -> bool:
        return bool(self._paths())

    def a_pass_was_skipped(self) -> bool:
        return self._folder is not None and (self._folder / PASS_SKIPPED).exists()

    def merge(
        self, writer: TraceWriter, steps: int, names: Iterable[str], labels: dict[str, str]
    ) -> list[Outcome]:
        """Append each trace that has a graph, remove the folder, and return their outcomes.

        The main trace has `steps` steps, graphs with these `names`, and source `labels` by path.
        """
        merger, outcomes, gaps = _Merger(writer, steps, names, labels), [], []
        for path in self._paths():
            found = list(_records_of(path))
            if any(map(_shows_a_lowering, found)):
                self.any_found = True
                outcome = merger.append(found)
                outcomes += [outcome] if outcome else []
                gaps += [] if outcome else [_CUT_SHORT]
        if self._was_needed and not (self._folder and self._folder.is_dir()):
            gaps.append(_NO_FOLDER)
        elif self._folder:
            flagged = [text for flag, text in _FLAGGED.items() if (self._folder / flag).exists()]
            self.any_found |= bool(flagged)
            gaps += flagged
            shutil.rmtree(self._folder, ignore_errors=True)
        for reason in dict.fromkeys(gaps):
            writer.coverage(Coverage("recording", "skipped", reason))
        return outcomes

    def _paths(self) -> list[Path]:
        paths = self._folder.glob("*.passviz") if self._folder else ()
        return sorted(paths, key=lambda path: int(path.stem))


def _shows_a_lowering(record: records.AnyRecord) -> bool:
    if isinstance(record, records.NewCoverage):
        return record.coverage.check == "recording"
    return isinstance(record, records.NewGraph)


def _records_of(path: Path) -> Iterator[records.AnyRecord]:
    """Yield the records after the header, up to a line that its writer did not finish."""
    decoder = msgspec.json.Decoder(records.AnyRecord)
    with suppress(OSError, msgspec.DecodeError):
        yield from map(decoder.decode, path.read_bytes().splitlines()[1:])


class _StoredResult(dict[str, Any]):
    """A `ToolResult` that is copied without knowing its class."""

    tool = ""


class _Merger:
    def __init__(
        self, writer: TraceWriter, steps: int, names: Iterable[str], labels: dict[str, str]
    ) -> None:
        self._writer, self._steps = writer, steps
        self._taken_names, self._label_of = set(names), dict(labels)
        self._said: set[str | Coverage] = set()
        # The rest is about the trace that is being appended.
        self._offset = 0
        self._rows = Unpooler()
        self._names: dict[str, str] = {}
        self._labels: dict[str, str] = {}
        self._open: list[Step] = []

    def append(self, found: list[records.AnyRecord]) -> Outcome | None:
        """Write a child's records, and return its outcome if its trace is whole."""
        self._offset, self._rows, self._names, self._labels = self._steps, Unpooler(), {}, {}
        for record in found:
            if isinstance(record, records.NewSource):
                self._add_label(record.source.label, record.source.path)
        for record in found:
            self._copy(record)
        while self._open:
            step = self._open.pop()
            self._writer.close(replace(step, notes=(*step.notes, _CUT_SHORT)))
        return found[-1].outcome if isinstance(found[-1], records.End) else None

    def _copy(self, record: records.AnyRecord) -> None:
        writer = self._writer
        self._rows.extend(getattr(record, "pool", None))
        match record:
            case records.Leaf():
                self._steps = writer.leaf(self._step(record), self._deltas(record))
            case records.Close():
                self._open.pop()
                writer.close(self._step(record), self._deltas(record))
            case records.Open():
                self._open.append(self._step(record))
                self._steps = writer.open(self._open[-1])
            case records.Relabel():
                writer.relabel(self._deltas(record))
            case records.NewGraph(info=info):
                name = info.name if info.kind == "partition" else self._new_name(info.name)
                writer.graph(replace(info, name=name), self._nodes(record.nodes))
            case records.Rename():
                writer.rename(record.graph, self._new_name(record.name))
            case records.NewSource(source=source):
                writer.source(replace(source, label=self._labels[source.label]))
            case records.NewFinding(finding=finding):
                writer.finding(
                    replace(
                        finding,
                        step=finding.step and finding.step + self._offset,
                        first_step=finding.first_step and finding.first_step + self._offset,
                    )
                )
            case records.NewCoverage(coverage=coverage):
                span = coverage.span and tuple(step + self._offset for step in coverage.span)
                graph = self._names.get(coverage.graph, coverage.graph)
                writer.coverage(replace(coverage, graph=graph, span=span))
            case records.Note() if record.text not in self._said:
                self._said.add(record.text)
                writer.note(record.text)
            case records.Result():
                result = _StoredResult(msgspec.json.decode(record.data))
                result.tool = record.tool
                for field in result.keys() & _STEP_LISTS:
                    result[field] = [step + self._offset for step in result[field]]
                writer.result(cast(ToolResult, result))

    def _step(self, record: records.Open | records.Close) -> Step:
        assert record.row
        step = self._rows.step(record.row)
        return replace(
            step,
            name=self._names.get(step.name, step.name) if step.kind == "stage" else step.name,
            at=self._location(step.at),
            error=step.error and replace(step.error, at=self._location(step.error.at)),
            reverts=step.reverts and step.reverts + self._offset,
        )

    def _deltas(self, record: records.Close | records.Relabel) -> list[Delta]:
        return [
            Delta(each.graph, self._nodes(each.put), each.removed, each.placed, each.moved)
            for each in record.deltas
        ]

    def _nodes(self, rows: Iterable[records.Row]) -> tuple[Node, ...]:
        return tuple(
            replace(node, origin=replace(node.origin, made_at=self._location(node.origin.made_at)))
            for node in self._rows.nodes(rows)
        )

    def _location(self, at: str | None) -> str | None:
        label, _, line = (at or "").rpartition(":")
        return f"{self._labels[label]}:{line}" if label in self._labels else at

    def _add_label(self, label: str, path: str) -> None:
        if path not in self._label_of:
            self._label_of[path] = _numbered(label, set(self._label_of.values()))
        self._labels[label] = self._label_of[path]

    def _new_name(self, name: str) -> str:
        unique = self._names[name] = _numbered(name.partition(" (")[0], self._taken_names)
        self._taken_names.add(unique)
        return unique


def _numbered(name: str, taken: set[str]) -> str:
    candidates = (name, *(f"{name} ({number})" for number in range(2, len(taken) + 2)))
    return next(each for each in candidates if each not in taken)
