"""Names the lines that a trace refers to, and embeds the source around them."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from passviz.capture.locations import SourceLine
from passviz.ownership import is_installed
from passviz.trace import Source
from passviz.trace.writer import TraceWriter

_MAX_CHARS = 1 << 20
_WHOLE_FILE_LINES = 200  # of a longer installed file, only the definitions named are embedded


class Sources:
    """Gives each file a short label that is unique within the trace."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._labels: dict[str, str] = {}
        self._embedded: dict[str, set[int]] = defaultdict(set)

    def name(self, line: SourceLine | None, embed: bool = True) -> str | None:
        if line is None:
            return None
        path, number = line
        label = self._labels.get(path) or self._new_label(path)
        if embed and number not in self._embedded[path]:
            self._embed(label, path, number)
        return f"{label}:{number}"

    def _embed(self, label: str, path: str, number: int) -> None:
        lines = linecache.getlines(path)
        start, end = 0, len(lines)
        if is_installed(path) and len(lines) > _WHOLE_FILE_LINES:
            start, end = _definition_around(lines, number - 1)
        self._embedded[path].update(range(start + 1, end + 1), [number])
        text = "\n" * start + "".join(lines[start:end])
        if lines and len(text) <= _MAX_CHARS:
            self._writer.source(Source(label, path, text))

    def _new_label(self, path: str) -> str:
        parts = PurePath(path).parts
        taken = set(self._labels.values())
        tails = ("/".join(parts[-length:]) for length in range(1, len(parts)))
        label = self._labels[path] = next((tail for tail in tails if tail not in taken), path)
        return label


def _definition_around(lines: Sequence[str], index: int) -> tuple[int, int]:
    starts = [i for i, line in enumerate(lines) if line.startswith(("def ", "class "))]
    start = max((i for i in starts if i <= index), default=0)
    return start, min((i for i in starts if i > index), default=len(lines))
