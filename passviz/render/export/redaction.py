"""Makes the copy of a trace that pictures and reports are drawn from, without its private text.

People attach exports to bug reports. A live trace, or one from an older passviz, can contain script
arguments, absolute paths, whole source files and the ranges of tensors. They are removed before any
drawing starts, because text that has been wrapped or truncated can no longer be recognised.
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from typing import TypeVar

import msgspec

from passviz.trace import Delta, Graph, Source, Trace
from passviz.trace.history import History
from passviz.trace.privacy import Redactor, public_recipe
from passviz.trace.step import split_location

_Struct = TypeVar("_Struct", bound=msgspec.Struct)

# A tensor in meta or in an argument is recorded as `float32[2] 1a2b3c4d`, in older traces with its
# range before the checksum. The checksum is private too: that of a single number reveals it.
_TENSOR_CONTENTS = re.compile(rb"\] (?:[-+\w.]*\.\.[-+\w.]* )?([0-9a-f]{8})\b")


def shareable(trace: Trace) -> Trace:
    """Return a copy of a trace whose text is safe to export.

    Each weight keeps its `Constant`, because diffs and the size tool compare their checksums. An
    export may show its size, but nothing else from it.
    """
    redactor = Redactor.of(trace.recipe)
    numbers: dict[bytes, int] = {}

    def numbered(found: re.Match[bytes]) -> bytes:
        """Number each distinct tensor, so that a change from one to another still shows."""
        return b"] #%d" % numbers.setdefault(found[1], len(numbers) + 1)

    def clean(value: _Struct) -> _Struct:
        line = msgspec.json.encode(value)
        cleaned = redactor.line(_TENSOR_CONTENTS.sub(numbered, line))
        return value if cleaned == line else msgspec.json.decode(cleaned, type=type(value))

    def clean_history(history: History) -> History:
        info = history.first.info
        first = clean(Delta(info.id, tuple(history.first))).put
        copy = History(Graph(clean(info), {node.id: node for node in first}), history.born)
        for position, delta in zip(history.positions, history.deltas, strict=False):
            copy.append(position, clean(delta))
        return copy

    cleaned = dataclasses.replace(
        trace,
        recipe=public_recipe(trace.recipe),
        steps=list(map(clean, trace.steps)),
        histories={graph: clean_history(each) for graph, each in trace.histories.items()},
        findings=list(map(clean, trace.findings)),
        notes=list(map(redactor.text, trace.notes)),
        coverage=list(map(clean, trace.coverage)),
        outcome=trace.outcome and clean(trace.outcome),
        stored_results=list(map(clean, trace.stored_results)),
    )
    return dataclasses.replace(cleaned, sources=_lines_of_passes(trace, redactor))


def _lines_of_passes(trace: Trace, redactor: Redactor) -> dict[str, Source]:
    """Return the trace's source files, with every line blank unless a step in a pass points at it.

    A step outside every pass can point at a line of the user's script, which must not be shown.
    """
    wanted: dict[str, set[int]] = defaultdict(set)
    for step in filter(trace.pass_of, trace.steps):
        for at in (step.at, step.error and step.error.at):
            label, number = split_location(at or "")
            wanted[label].add(number)
    sources = {}
    for label, source in trace.sources.items():
        lines = enumerate(source.text.split("\n"), 1)
        text = "\n".join(redactor.code(line) if n in wanted[label] else "" for n, line in lines)
        name = redactor.code(label)
        sources[name] = Source(name, name, text)
    return sources
